/*
 * Which vCPU a callback is for. From QEMU 10 on, where one thread runs them all, a callback is
 * given the one that translated its block. So we go by the thread's own record of its vCPU.
 */
#pragma once

#include "host/helpers/plugin/shared.h"

struct running {
	void **current; /* QEMU's current_cpu; NULL if callbacks are given the right vCPU */
	void *states[TCG_MAX_VCPUS];
	unsigned last;
};

extern __attribute__((visibility("hidden"))) struct running running;

/* For several vCPUs on one thread. It must come before QEMU makes them. */
void running_follow(void);

/* Whether vCPUs can be told apart, as the first one sees it. */
bool running_is_known(void);

unsigned running_search(void);

static inline unsigned running_vcpu(unsigned given)
{
	if (!running.current)
		return given;
	return *running.current == running.states[running.last] ? running.last : running_search();
}
