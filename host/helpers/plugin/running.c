#include "host/helpers/plugin/running.h"

#include <dlfcn.h>

#include "host/helpers/plugin/qemu.h"

struct running running;

static void (*cpu_exit)(void *cpu);
static void **current_cpu;

/*
 * A QEMU that is built for loadable modules, as those of distributions are, exports its symbols.
 * current_cpu is local to each thread, so this must run on the vCPUs' thread.
 */
static bool find_symbols(void)
{
	cpu_exit = dlsym(RTLD_DEFAULT, "cpu_exit");
	current_cpu = dlsym(RTLD_DEFAULT, "current_cpu");
	return current_cpu;
}

static void on_new_vcpu(unsigned vcpu)
{
	if (!find_symbols())
		return;
	running.current = current_cpu;
	running.states[vcpu % TCG_MAX_VCPUS] = *current_cpu;
}

void running_follow(void)
{
	if (qemu_may_mistake_vcpus())
		qemu_at_new_vcpu(on_new_vcpu);
}

bool running_can_yield(void)
{
	return find_symbols() && cpu_exit &&
	       (!qemu_may_mistake_vcpus() || (*current_cpu && *current_cpu == running.states[0]));
}

void running_yield(void)
{
	cpu_exit(*current_cpu);
}

unsigned running_search(void)
{
	for (unsigned vcpu = 0; vcpu < TCG_MAX_VCPUS; vcpu++)
		if (running.states[vcpu] == *running.current)
			return running.last = vcpu;
	return running.last;
}
