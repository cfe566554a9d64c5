/*
 * The vCPU that is running, where one thread of QEMU's runs them all in turns. From QEMU 10 on, a
 * callback is given the vCPU that translated its block, which may be another. So we read QEMU's own
 * variable, current_cpu.
 */
#pragma once

#include "host/helpers/plugin/shared.h"

struct running {
	void **current; /* QEMU's current_cpu; NULL if callbacks are given the right vCPU */
	void *states[TCG_MAX_VCPUS]; /* its value for each vCPU */
	unsigned last;
};

extern __attribute__((visibility("hidden"))) struct running running;

/* For several vCPUs on one thread. It must come before QEMU makes them. */
void running_follow(void);

/* At the first vCPU's first block: whether we can tell vCPUs apart, and end their turns. */
bool running_can_yield(void);

/* Ends the turn of the running vCPU, which QEMU would let go on for milliseconds. */
void running_yield(void);

unsigned running_search(void);

static inline unsigned running_vcpu(unsigned given)
{
	if (!running.current)
		return given;
	return *running.current == running.states[running.last] ? running.last : running_search();
}
