/*
 * Under -icount, QEMU's clock is the number of instructions that have run. It gives a vCPU a budget
 * of them, up to the next timer, and takes each block's from that. By changing what is left of the
 * budget, we say how long a block takes. No public call does that.
 */
#pragma once

#include <sys/param.h>

#include "host/helpers/plugin/cpu.h"

struct budget {
	volatile uint16_t *low; /* and then a flag: something has kicked the vCPU */
	int64_t *rest;
};

/* At the very first block, which has @instructions. Returns whether the two were found. */
bool budget_find(const struct cpu *cpu, size_t instructions);
struct budget budget_of(struct cpu *cpu);

/* Takes @units more, or gives them back if that is negative. Returns how many it could. */
static inline int64_t budget_take(struct budget budget, int64_t units)
{
	int64_t low = *budget.low, rest = *budget.rest;

	/* At a timer, giving back would only make QEMU translate ever shorter blocks. */
	if (units <= rest && (low | rest)) {
		*budget.rest = rest - units;
		return units;
	}
	units = MAX(MIN(units, low + rest), 0);
	*budget.low = (uint16_t)(low + rest - units);
	*budget.rest = 0;
	return units;
}

static inline bool budget_is_kicked(struct budget budget)
{
	return budget.low[1];
}

/* One thread runs all vCPUs in turn. QEMU would let one go on for milliseconds. */
bool budget_can_yield(void);
void budget_yield(void);
