/*
 * Under -icount, QEMU's clock is the number of instructions that have run. It gives a vCPU a budget
 * of them, up to the next timer, and takes each block's from that. By changing what is left of the
 * budget, we say how long a block takes. No public call does that.
 */
#pragma once

#include <sys/param.h>

#include "host/helpers/plugin/cpu.h"

struct icount {
	volatile uint16_t *low; /* and then a flag: something has kicked the vCPU */
	int64_t *rest;
};

/* At the very first block, which has @instructions. Returns whether the two were found. */
bool icount_find(const struct cpu *cpu, size_t instructions);
struct icount icount_of(struct cpu *cpu);

/* Takes @units more, or gives them back if that is negative. Returns how many it could. */
static inline int64_t icount_take(struct icount icount, int64_t units)
{
	int64_t low = *icount.low, rest = *icount.rest;

	/* At a timer, giving back would only make QEMU translate ever shorter blocks. */
	if (units <= rest && (low | rest)) {
		*icount.rest = rest - units;
		return units;
	}
	units = MAX(MIN(units, low + rest), 0);
	*icount.low = (uint16_t)(low + rest - units);
	*icount.rest = 0;
	return units;
}

static inline bool icount_is_kicked(struct icount icount)
{
	return icount.low[1];
}

/* One thread runs all vCPUs in turn. QEMU would let one go on for milliseconds. */
bool running_can_yield(void);
void running_yield(void);
