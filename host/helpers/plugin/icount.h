/*
 * Under -icount, QEMU's clock is the number of instructions that have run. A vCPU is allowed as
 * many as reach to the next timer, and each block subtracts its own. By changing how many are left,
 * we decide how long a block takes. QEMU has no call for that, so we find its private fields.
 */
#pragma once

#include "host/helpers/plugin/cpu.h"

struct icount {
	volatile uint16_t *low; /* icount_decr.u16.low; the next 16 bits are set by a kick */
	int64_t *rest;		/* icount_extra: what does not fit into @low */
};

/*
 * At the trial's first block, which has @instructions. Returns whether the two were found. Several
 * vCPUs may share the budget, which is then too small to be recognized.
 */
bool icount_find(const struct cpu *cpu, size_t instructions);
struct icount icount_of(struct cpu *cpu);

/* Advances QEMU's clock by @units, which may be negative. Returns how many it could. */
static inline int64_t icount_take(struct icount icount, int64_t units)
{
	int64_t low = *icount.low, rest = *icount.rest;

	/* With none left a timer is due, and giving some back would only delay it a little. */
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
