/*
 * Memory shared with our QEMU plugin. The plugin holds a vCPU for a sample or at a probed site, and
 * a thread of ours then reads its registers and the guest's memory.
 *
 * The timer signals the vCPU's own thread. A stop through the gdb stub has to wake two other
 * threads first, and how long that takes depends on what the guest is doing, which skews the
 * profile.
 */
#pragma once

#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host/target/tcg_state.h"
#include "host/target/ticker.h"

#define TCG_MAX_VCPUS 256
#define TCG_KICK_SIGNAL SIGPROF /* which QEMU has no use for */

enum tcg_turn {
	TCG_TURN_GUEST,
	TCG_TURN_HOST,
	TCG_TURN_END,
	TCG_TURN_SLEEPER = 4, /* added by the side that waits in the kernel */
};

enum tcg_hold_reason {
	TCG_HOLD_AT_SITE,
	/* The others are kicks. */
	TCG_HOLD_FIRST,
	TCG_HOLD_HALTED,
	TCG_HOLD_AFTER_SITE,
	TCG_HOLD_AFTER_BLOCK,
};

/* One for each vCPU. The side whose turn it is owns the rest. */
struct tcg_hold {
	_Alignas(64) _Atomic uint32_t turn;
	_Atomic pid_t tid;
	enum tcg_hold_reason reason;
	enum ticker_order order; /* the answer to a kick */
	struct tick tick;
	uint64_t gva;
	/*
	 * The registers show the block that is about to run. The time went to the block that ends
	 * with this instruction.
	 */
	uint64_t last_gva;
	unsigned last_size;
	uint64_t waited_at_sites_ns;
	uint8_t state[TCG_STATE_SIZE];
};

#define TCG_SITE_SLOTS (1U << 18) /* of which at most half are used */

struct tcg_shared {
	struct tcg_hold holds[TCG_MAX_VCPUS];
	uint64_t period_ns; /* the timer's mean; set before QEMU starts */
	pid_t pid;	    /* QEMU's */
	atomic_bool probing;
	atomic_bool stale_code; /* a site is new since QEMU translated */
	_Atomic uint64_t sites[TCG_SITE_SLOTS];
};

static inline size_t tcg_site_slot(uint64_t gva)
{
	return (gva * 0x9e3779b97f4a7c15ULL >> 32) % TCG_SITE_SLOTS;
}

/* The slot that has @gva, or the free one for it. */
static inline _Atomic uint64_t *tcg_site_find(struct tcg_shared *shared, uint64_t gva)
{
	size_t slot = tcg_site_slot(gva);

	while (shared->sites[slot] && shared->sites[slot] != gva)
		slot = (slot + 1) % TCG_SITE_SLOTS;
	return &shared->sites[slot];
}

static inline enum tcg_turn tcg_turn_of(uint32_t word)
{
	return word & ~(uint32_t)TCG_TURN_SLEEPER;
}

/* Nothing follows TCG_TURN_END. */
static inline void tcg_turn_pass(_Atomic uint32_t *turn, enum tcg_turn to)
{
	uint32_t before = *turn;

	while (before != TCG_TURN_END && !atomic_compare_exchange_weak(turn, &before, to))
		;
	if (before & TCG_TURN_SLEEPER)
		syscall(SYS_futex, turn, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* Waits until it is no longer the turn of @other. Most waits are shorter than a sleep would be. */
static inline enum tcg_turn tcg_turn_await(_Atomic uint32_t *turn, enum tcg_turn other)
{
	const unsigned spins = 2000;
	uint32_t now;

	for (unsigned tries = 0; tcg_turn_of(now = *turn) == other; tries++) {
		if (tries < spins)
			__builtin_ia32_pause();
		else if (atomic_compare_exchange_strong(turn, &now, now | TCG_TURN_SLEEPER))
			syscall(SYS_futex, turn, FUTEX_WAIT, now | TCG_TURN_SLEEPER, NULL, NULL, 0);
	}
	return tcg_turn_of(now);
}
