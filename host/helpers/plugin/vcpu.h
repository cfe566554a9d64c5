/* A vCPU whose clock follows what it runs. One thread runs them all, in turns. */
#pragma once

#include "host/helpers/plugin/block.h"
#include "host/helpers/plugin/icount.h"
#include "host/helpers/plugin/memory.h"
#include "host/helpers/plugin/owner.h"
#include "host/model/core.h"

struct vcpu {
	struct cpu *cpu;
	struct core *core;
	struct icount icount;
	unsigned index;

	struct block *block; /* the one that is running, or NULL */
	uint64_t gva;
	uint64_t begun;		     /* of its instructions, as far as is known */
	const struct op *next, *end; /* what the model has yet to run of it */
	const struct op *accessing;
	const struct op *late_prefetch; /* the first whose address was not to be had in advance */
	enum ending ending;
	uint64_t after_ending_gva;
	uint64_t cr4;
	bool took_interrupts;
	uint64_t repeats_left; /* that the model has run in advance */

	uint64_t clocked; /* the core's time, as far as the clock has it */
	uint64_t turn_ticks;
	uint32_t blocks_to_stop;

	struct owner owner;
	struct segment *segment;
	struct tcg_counter *counter; /* of those two; NULL while nothing is sampled */
	struct event_counter {
		const uint64_t *count;
		uint64_t seen, due;
	} events[TCG_MAX_EVENTS];
	unsigned event_count;
	uint64_t random;
	struct memory memory;
};
