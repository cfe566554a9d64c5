/*
 * Memory shared with our QEMU plugin. The plugin holds a vCPU, and a thread of ours then reads its
 * registers and the guest's memory.
 */
#pragma once

#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host/event/ticker.h"
#include "host/model/counts.h"
#include "host/probe/slots.h"
#include "x86/regs.h"

#define TCG_MAX_VCPUS 256
#define TCG_KICK_SIGNAL SIGPROF /* which QEMU has no use for */
#define TCG_PATIENCE_MS 250
#define TCG_MAX_COUNTERS (1U << 24)
#define TCG_COUNT_AS_BEFORE UINT64_MAX /* in place of a count: it is that of the counter before */
#define TCG_AWAITED_SLOTS (1U << 16)
#define TCG_MAX_METERS 16
#define TCG_MAX_CELLS (1U << 23)
#define TCG_GRANULE 16 /* bytes of the kernel's code; a function mostly starts at one */
#define TCG_MAX_GRANULES (1U << 23)

/* Until the model runs, an instruction takes 8 ns, which is about what the emulator needs. */
#define TCG_MODEL_SHIFT 3

/* What the plugin can add to the guest's code. */
enum tcg_instrument {
	TCG_TIMER,
	TCG_MODEL,
	TCG_RETURNS,
	TCG_SITES,
	TCG_COUNTERS,
	TCG_CALLS,
	TCG_INSTRUMENT_COUNT,
};

enum tcg_site_kind {
	TCG_SITE_PLAIN,
	TCG_SITE_INSIDE, /* of a block, where QEMU's record of the registers is not up to date */
	TCG_SITE_GATED,
};

enum tcg_turn {
	TCG_TURN_GUEST,
	TCG_TURN_HOST,
	TCG_TURN_END,
	TCG_TURN_SLEEPER = 4, /* added by the side that waits in the kernel */
};

enum tcg_hold_reason {
	TCG_HOLD_AT_SITE, /* which is at last_gva */
	TCG_HOLD_RETURN,
	TCG_HOLD_NEW_CODE, /* a counted block is about to run for the first time */
	TCG_HOLD_CALL,	   /* the guest is at LINK_CALL_INSTRUCTION */
	TCG_HOLD_UNNAMED,  /* the model asks which function a block is in */
	TCG_HOLD_OVERFLOW,
	TCG_HOLD_WITNESS, /* a cell has grown, and has had no overflow; see ledger.h */
	/* The others are kicks. */
	TCG_HOLD_LOOK,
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
	bool another_waits;
	struct regs regs;
	bool paged;
	/*
	 * The registers show the block that is about to run. The time went to the block that ends
	 * with this instruction. If it has no size, they are good for it as they are.
	 */
	uint64_t last_gva;
	unsigned last_size;
	uint64_t waited_at_sites_ns;
	uint64_t site_ns; /* when this hold at a site began, by the host's clock */
	bool gate_open;

	uint32_t function; /* the answer to TCG_HOLD_UNNAMED */
	uint32_t cell;
	uint64_t data_gva; /* or 0 */

	/* These belong to no turn. */
	_Alignas(64) atomic_bool wanted; /* with the model, the host's way to kick */
	atomic_bool halted;
	bool halt_paged;
	struct regs halt_regs;
};

/*
 * One for each instruction that QEMU has translated. QEMU translates again whenever code is
 * rewritten, so a counter belongs to one piece of code for ever.
 */
struct tcg_counter {
	uint64_t count; /* only grows */
	uint64_t gva;
};

/* What one meter of the model has counted in one function, on one vCPU. */
struct tcg_cell {
	uint64_t count;	    /* only grows */
	uint64_t witnessed; /* the host wants to see the vCPU once @count is above this */
};

/* What the plugin has found in this QEMU. */
struct tcg_findings {
	bool registers, budget, turns;
};

struct tcg_shared {
	/* Set before QEMU starts. */
	bool uses[TCG_INSTRUMENT_COUNT];
	uint64_t period_ns; /* the timer's mean */
	int console_fd;	    /* as QEMU numbers it */
	bool is_trial;	    /* QEMU is to end once the plugin has looked around */
	unsigned vcpu_count;
	unsigned shift;	  /* as in -icount */
	bool paces_sleep; /* the idle time that QEMU skips is to pass on the host too */
	bool sums_stalls;
	unsigned meter_count;
	struct {
		enum model_count count;
		uint64_t period;
	} meters[TCG_MAX_METERS];

	pid_t pid; /* QEMU's */
	struct tcg_findings found;
	struct tcg_hold holds[TCG_MAX_VCPUS];

	atomic_bool probing;
	atomic_bool stale_code; /* a site is new since QEMU translated, or the model is */
	atomic_bool wants_model;
	atomic_bool sampling;
	_Atomic uint64_t late_inputs;
	_Alignas(64) _Atomic uint64_t clock_ns; /* the guest's, as of the last hold or halt */
	_Atomic uint64_t sites[SITE_SLOTS];
	_Atomic uint8_t site_kinds[SITE_SLOTS];
	_Atomic uint32_t awaited[TCG_AWAITED_SLOTS]; /* returns; several may share a slot */

	/* The kernel's own code, once we have found it, which needs no hold to be named. */
	uint64_t kernel_start_gva;
	uint64_t kernel_end_gva;
	uint32_t held_first; /* the counters of the new code */
	uint32_t held_count;
	uint64_t overflow; /* instructions for which no counter was left */
	_Atomic uint32_t used;
	struct tcg_counter counters[TCG_MAX_COUNTERS];

	uint32_t functions[TCG_MAX_GRANULES]; /* from @kernel_start_gva on; 0 until it is known */
	struct tcg_cell cells[TCG_MAX_CELLS];
};

/* That of the first meter. The others follow. */
static inline size_t tcg_cell_index(const struct tcg_shared *shared, uint32_t function,
				    unsigned vcpu)
{
	return ((size_t)function * shared->vcpu_count + vcpu) * shared->meter_count;
}

/* The slot that has @gva, or the free one for it. */
static inline _Atomic uint64_t *tcg_site_find(struct tcg_shared *shared, uint64_t gva)
{
	size_t slot = site_slot(gva);

	while (shared->sites[slot] && shared->sites[slot] != gva)
		slot = (slot + 1) % SITE_SLOTS;
	return &shared->sites[slot];
}

static inline _Atomic uint32_t *tcg_awaited(struct tcg_shared *shared, uint64_t gva,
					    uint64_t sp_gva)
{
	return &shared->awaited[site_slot(gva ^ sp_gva << 20) % TCG_AWAITED_SLOTS];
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

/* Waits for the turn of @other to end, or for a while. Most waits are shorter than a sleep. */
static inline enum tcg_turn tcg_turn_await(_Atomic uint32_t *turn, enum tcg_turn other)
{
	const unsigned spins = 2000;
	const struct timespec patience = { .tv_nsec = TCG_PATIENCE_MS * 1000000L };
	uint32_t now;

	for (unsigned tries = 0; tcg_turn_of(now = *turn) == other; tries++) {
		if (tries < spins)
			__builtin_ia32_pause();
		else if (tries > spins)
			break;
		else if (atomic_compare_exchange_strong(turn, &now, now | TCG_TURN_SLEEPER))
			syscall(SYS_futex, turn, FUTEX_WAIT, now | TCG_TURN_SLEEPER, &patience,
				NULL, 0);
	}
	return tcg_turn_of(now);
}
