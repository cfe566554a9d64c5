/*
 * What the counting plugin shares with us. It has a counter for each instruction that QEMU has
 * translated. QEMU translates again whenever the memory of some code is rewritten, so a counter
 * belongs to one piece of code for ever, whatever is loaded at its address later.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "host/target/tcg_state.h"

#define TCG_MAX_COUNTERS (1U << 24)

/* In place of a count: it is always that of the counter before. */
#define TCG_COUNT_AS_BEFORE UINT64_MAX

struct tcg_counter {
	uint64_t count; /* only grows */
	uint64_t gva;
};

/* The plugin sends one of these as a byte, and holds the vCPU until a byte comes back. */
enum tcg_count_hold {
	TCG_HOLD_NEW_CODE, /* a block is about to run for the first time */
	TCG_HOLD_CALL,	   /* the guest is at LINK_CALL_INSTRUCTION */
};

struct tcg_counts {
	/* The kernel's own code, once we have found it, which needs no hold to be named. */
	uint64_t kernel_start_gva;
	uint64_t kernel_end_gva;

	/* The block at which the vCPU is held. */
	uint64_t held_gva;
	uint32_t held_first;
	uint32_t held_count;
	uint8_t state[TCG_STATE_SIZE];

	uint64_t overflow; /* instructions for which no counter was left */
	_Atomic uint32_t used;
	struct tcg_counter counters[TCG_MAX_COUNTERS];
};
