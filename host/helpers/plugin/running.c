#include "host/helpers/plugin/running.h"

#include <dlfcn.h>

#include "host/helpers/plugin/qemu.h"

struct running running;

static void on_new_vcpu(unsigned vcpu)
{
	running.current = dlsym(RTLD_DEFAULT, "current_cpu");
	if (running.current)
		running.states[vcpu % TCG_MAX_VCPUS] = *running.current;
}

void running_follow(void)
{
	if (qemu_may_mistake_vcpus())
		qemu_at_new_vcpu(on_new_vcpu);
}

bool running_is_known(void)
{
	return !qemu_may_mistake_vcpus() ||
	       (running.current && *running.current && *running.current == running.states[0]);
}

unsigned running_search(void)
{
	for (unsigned vcpu = 0; vcpu < TCG_MAX_VCPUS; vcpu++)
		if (running.states[vcpu] == *running.current)
			return running.last = vcpu;
	return running.last;
}
