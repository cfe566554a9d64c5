/* A vCPU in the model's mode. One thread runs all vCPUs in turns, so nothing is locked. */
#pragma once

#include "host/helpers/plugin/block.h"
#include "host/helpers/plugin/icount.h"
#include "host/helpers/plugin/memory.h"
#include "host/helpers/plugin/owner.h"
#include "host/model/core.h"

#define VCPU_RECENT_COUNTERS 256

struct vcpu {
	struct cpu *cpu;
	struct core *core;
	struct icount icount;
	unsigned index;

	struct block *block; /* the one that is running, or NULL */
	uint64_t gva;
	uint64_t begun;			/* how many of its instructions are known to have begun */
	const struct op *next, *end;	/* what the model has yet to run of it */
	const struct op *accessing;	/* the last one that went to memory */
	const struct op *late_prefetch; /* the first whose address was not known in advance */
	enum ending ending;
	uint64_t after_ending_gva;
	uint64_t cr4;
	struct icr {
		uint32_t command, destination;
	} icr;		       /* its APIC's interrupt command register */
	bool took_interrupts;  /* they should still be on, unless one has come */
	uint64_t repeats_left; /* elements of a rep that the model has already run */

	uint64_t clocked;	       /* how much of the core's time the clock has been given */
	uint64_t paused_state;	       /* a hash of its registers at its last PAUSE */
	uint64_t spin_start, spin_end; /* of its last wait without the model */
	uint32_t blocks_to_stop;       /* until the host is to see it again; or 0 */

	struct owner owner;
	struct segment *segment;
	struct tcg_counter *counter; /* for those two; NULL while nothing is sampled */
	struct event_counter {
		const uint64_t *count; /* in the core */
		uint64_t seen, due;    /* @count when it was last read, and at its next overflow */
	} events[TCG_MAX_EVENTS];
	unsigned event_count;
	uint64_t random;
	/* With several vCPUs, a segment's own note of its counter is mostly another's. */
	struct recent_counter {
		uint64_t owner;
		uint32_t function, number;
	} recent_counters[VCPU_RECENT_COUNTERS];
	struct memory memory;
};
