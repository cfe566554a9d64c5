/* What a CPU is serving, by its preempt_count. */
#pragma once

#include <stdint.h>

/* Stored in recordings. */
enum task_context {
	CONTEXT_UNKNOWN,
	CONTEXT_TASK,
	CONTEXT_SOFTIRQ,
	CONTEXT_HARDIRQ,
	CONTEXT_NMI,
};

/* The fields are from include/linux/preempt.h. @shift is as from task_context_shift(). */
static inline enum task_context context_of_count(uint32_t count, unsigned shift)
{
	const uint32_t serving_softirq = 0x00000100, hardirqs = 0x000f0000, nmis = 0x00700000;

	if (count >> shift & nmis)
		return CONTEXT_NMI;
	if (count >> shift & hardirqs)
		return CONTEXT_HARDIRQ;
	return count & serving_softirq ? CONTEXT_SOFTIRQ : CONTEXT_TASK;
}
