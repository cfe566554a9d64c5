/*
 * The memory that tprof-vm (the host) shares with its QEMU plugin, and the protocol between them.
 *
 * To stop a vCPU, the plugin fills in that vCPU's struct tcg_stop, passes the turn to the host, and
 * waits inside its callback. A thread of the host reads the registers and the guest's memory,
 * writes any answer, and passes the turn back. To kick a vCPU is to make it stop soon.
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
#include "host/model/parameters.h"
#include "host/model/transfer.h"
#include "host/probe/slots.h"
#include "host/sample/guest_clock.h"
#include "symbols/linux/context.h"
#include "x86/regs.h"

#define TCG_MAX_VCPUS MODEL_MAX_CORES
#define TCG_KICK_SIGNAL SIGPROF /* which QEMU has no use for */
#define TCG_PATIENCE_MS 250	/* a wait looks this often whether the other side has gone */
#define TCG_MAX_INSN_COUNTERS (1U << 24)
#define TCG_AWAITED_SLOTS (1U << 16)
#define TCG_MAX_EVENTS 16
#define TCG_MAX_COUNTERS (1U << 18)
#define TCG_MAX_FUNCTIONS (1U << 24)
#define TCG_UNKNOWN_FUNCTION (TCG_MAX_FUNCTIONS - 1)
#define TCG_MAX_TASKS (1U << 22)

/* Until the model runs, an instruction takes 8 ns, which is about what the emulator needs. */
#define TCG_MODEL_SHIFT 3

/* One for each backend that uses the plugin; see struct plugin_mode. */
enum tcg_mode {
	TCG_MODE_TIMER,
	TCG_MODE_MODEL,
};

/* What else the plugin can add to the guest's code, in either mode. */
enum tcg_instrument {
	TCG_RETURNS, /* a check for the returns that the host awaits */
	TCG_SITES,   /* stops at the sites of probes */
	TCG_CALLS,   /* stops at the agent's calls to the host */
	TCG_INSTRUMENT_COUNT,
};

enum tcg_site_kind {
	TCG_SITE_PLAIN,
	TCG_SITE_INSIDE, /* inside a block, where QEMU's registers are out of date */
	TCG_SITE_GATED,	 /* stops a vCPU only while its gate_open is set */
};

enum tcg_turn {
	TCG_TURN_GUEST,
	TCG_TURN_HOST,
	TCG_TURN_END,	      /* the host has gone, and vCPUs stop no more */
	TCG_TURN_SLEEPER = 4, /* a flag: the waiting side sleeps on the futex */
};

enum tcg_stop_reason {
	TCG_STOP_FIRST,	  /* before the vCPU's first instruction */
	TCG_STOP_AT_SITE, /* at the site of a probe, which is at last_gva */
	TCG_STOP_RETURN,  /* at a return address that the host awaits */

	/* Only with the model; see attribution.h. */
	TCG_STOP_CALL,		 /* the guest is at LINK_CALL_INSTRUCTION */
	TCG_STOP_NEW_CODE,	 /* the plugin asks which function an instruction is in */
	TCG_STOP_NEW_TASK,	 /* or which task is running */
	TCG_STOP_OVERFLOW,	 /* an event counter has reached its period */
	TCG_STOP_FALLBACK_STACK, /* a function counter has grown without an overflow */
	TCG_STOP_RESTART,	 /* the plugin is about to drop its function counters */
	TCG_STOP_REQUESTED,	 /* the host has set @wanted */

	/* Only with the timer: where TCG_KICK_SIGNAL found the vCPU. */
	TCG_STOP_HALTED,
	TCG_STOP_AFTER_SITE,
	TCG_STOP_AFTER_BLOCK,
};

/* The answer to TCG_STOP_NEW_CODE. For code in no function, the range is all of memory. */
struct tcg_function {
	uint32_t number;   /* never 0 */
	bool is_permanent; /* no other code will be at its address */
	uint64_t start_gva, end_gva;
	uint64_t bias; /* an address in the guest, less the same in a recording */
};

/* The answer to TCG_STOP_NEW_TASK. What the host cannot find is 0. */
struct tcg_task {
	uint32_t number, name_number;
	uint64_t tid_gpa, name_gpa;
	uint64_t current_gpa, preempt_count_gpa; /* the vCPU's per-CPU variables */
	bool has_moved; /* set by a stop for a stack, if those two are out of date */
};

/* One for each thread of QEMU that runs vCPUs, which has a thread of the host to itself. */
struct tcg_channel {
	_Alignas(64) _Atomic uint32_t turn;
	unsigned vcpu; /* that has stopped */
};

/* One for each vCPU. Only the side whose turn it is may use it. */
struct tcg_stop {
	_Alignas(64) _Atomic pid_t tid;
	enum tcg_stop_reason reason;
	enum timer_order order; /* the answer to a kick: whether to stop again */
	struct tick tick;
	bool another_waits; /* as in struct vcpu_stop */
	struct regs regs;
	bool paged; /* it is in long mode, with paging */
	/*
	 * The instruction that the sample belongs to. @regs are those at the start of the next
	 * block, so the host undoes that instruction's effect on them, unless @last_size is 0.
	 */
	uint64_t last_gva;
	unsigned last_size;
	uint64_t waited_at_sites_ns;
	uint64_t site_ns; /* when this stop at a site began, by the host's clock */
	bool gate_open;	  /* the running task is inside a function of --graph */

	struct tcg_function function;
	struct tcg_task task;
	uint32_t counter, event;  /* the sum for which a stack is taken */
	uint64_t data_gva;	  /* or 0 */
	struct transfer transfer; /* for MODEL_LINE_TRANSFERS */
	uint64_t kernel_gs_base;  /* as last seen, or 0 */

	/* Either side may read these at any time. */
	_Alignas(64) atomic_bool wanted; /* with the model, how the host kicks the vCPU */
	atomic_bool halted;
	bool halt_paged;
	struct regs halt_regs; /* as of its last HLT */
};

/*
 * One for each instruction of each block that has run. QEMU translates again whenever code is
 * rewritten, so a counter belongs to one piece of code for ever.
 */
struct tcg_insn_counter {
	uint64_t count; /* only grows */
	uint64_t address;
	uint32_t function;
};

/* What counts are kept apart by. Functions and tasks have numbers from the host; see keys.h. */
union tcg_key {
	uint64_t word;
	struct {
		uint32_t function : 24, vcpu : 8;
		uint32_t task : 24, context : 7, irqs_off : 1;
	};
};

/* A function counter: what has been counted for one key. The counts only grow. */
struct tcg_counter {
	union tcg_key key;
	struct guest_time created;
	uint64_t instructions;
	struct tcg_sum {
		uint64_t count;
		uint64_t fallback_due; /* the vCPU stops for a stack once @count is above it */
	} sums[];		       /* by event */
};

/* What the plugin has found in this QEMU, in its trial. The host gives them to each run. */
struct tcg_findings {
	bool registers;			/* see cpu.h */
	bool icount;			/* see icount.h */
	bool can_yield;			/* see round_robin.h */
	size_t icount_low, icount_rest; /* how far before the registers */
};

struct tcg_shared {
	/* The host sets these before the guest runs. */
	enum tcg_mode mode;
	bool uses[TCG_INSTRUMENT_COUNT];
	uint64_t period_ns; /* the timer's mean */
	int console_fd;	    /* as QEMU numbers it */
	bool is_trial;	    /* QEMU is to exit once the plugin has set @found */
	unsigned vcpu_count;
	unsigned shift;		      /* as in -icount */
	bool skips_idle_time;	      /* as with -icount sleep=off */
	bool sums_stalls;	      /* an event needs MODEL_BACKEND_STALLS */
	bool counts_each_instruction; /* in place of the model */
	uint64_t seed;
	unsigned event_count;
	struct {
		enum model_count count;
		uint64_t period;
	} events[TCG_MAX_EVENTS];

	pid_t pid; /* QEMU's */
	struct tcg_findings found;
	struct tcg_channel channels[TCG_MAX_VCPUS];
	struct tcg_stop stops[TCG_MAX_VCPUS];

	atomic_bool probing;	 /* sites stop their vCPUs */
	atomic_bool stale_code;	 /* QEMU is to translate all code again, for new callbacks */
	atomic_bool wants_model; /* sampling has begun once; until then the boot runs faster */
	atomic_bool sampling;
	atomic_bool wants_restart;    /* see counters_restart() */
	atomic_bool paces_sleep;      /* the idle time that QEMU skips is to pass on the host too */
	unsigned context_shift;	      /* for context_of_count() */
	_Atomic uint64_t late_inputs; /* how often input has reached a running guest */
	_Alignas(64) _Atomic uint64_t clock_ns;	 /* as of the last stop or halt */
	_Atomic uint64_t busy_ns[TCG_MAX_VCPUS]; /* how long each vCPU had worked by then */
	_Atomic uint64_t sites[SITE_SLOTS];
	_Atomic uint8_t site_kinds[SITE_SLOTS];
	_Atomic uint32_t awaited[TCG_AWAITED_SLOTS]; /* counts of returns; see tcg_awaited() */

	bool is_out_of_insn_counters;
	_Atomic uint32_t insn_counter_count;
	struct tcg_insn_counter insn_counters[TCG_MAX_INSN_COUNTERS]; /* from 1 */

	_Atomic uint32_t counter_count;
	_Alignas(64) uint8_t counters[TCG_MAX_COUNTERS * (sizeof(struct tcg_counter) +
							  TCG_MAX_EVENTS * sizeof(struct tcg_sum))];
};

/* With the model, one thread runs all vCPUs. */
static inline unsigned tcg_channel_count(const struct tcg_shared *shared)
{
	return shared->mode == TCG_MODE_MODEL ? 1 : shared->vcpu_count;
}

static inline size_t tcg_counter_size(const struct tcg_shared *shared)
{
	return sizeof(struct tcg_counter) + shared->event_count * sizeof(struct tcg_sum);
}

static inline struct tcg_counter *tcg_counter(struct tcg_shared *shared, uint32_t number)
{
	return (struct tcg_counter *)&shared
		->counters[number % TCG_MAX_COUNTERS * tcg_counter_size(shared)];
}

static inline uint32_t tcg_counter_number(const struct tcg_shared *shared,
					  const struct tcg_counter *counter)
{
	return (uint32_t)((size_t)((const uint8_t *)counter - shared->counters) /
			  tcg_counter_size(shared));
}

/* Function counters with the same stack key can borrow each other's stacks. */
static inline uint64_t tcg_stack_key(union tcg_key key, uint32_t name_number, unsigned event)
{
	key.task = name_number;
	key.vcpu = event;
	return key.word;
}

/* The slot that has @gva, or the free one for it. */
static inline _Atomic uint64_t *tcg_site_find(struct tcg_shared *shared, uint64_t gva)
{
	size_t slot = site_slot(gva);

	while (shared->sites[slot] && shared->sites[slot] != gva)
		slot = (slot + 1) % SITE_SLOTS;
	return &shared->sites[slot];
}

/* How many calls are to return to @gva with that stack. A collision only costs a needless stop. */
static inline _Atomic uint32_t *tcg_awaited(struct tcg_shared *shared, uint64_t gva,
					    uint64_t sp_gva)
{
	return &shared->awaited[site_slot(gva ^ sp_gva << 20) % TCG_AWAITED_SLOTS];
}

static inline enum tcg_turn tcg_turn_of(uint32_t word)
{
	return word & ~(uint32_t)TCG_TURN_SLEEPER;
}

/* Once the turn is TCG_TURN_END, it stays so. */
static inline void tcg_turn_pass(_Atomic uint32_t *turn, enum tcg_turn to)
{
	uint32_t before = *turn;

	while (before != TCG_TURN_END && !atomic_compare_exchange_weak(turn, &before, to))
		;
	if (before & TCG_TURN_SLEEPER)
		syscall(SYS_futex, turn, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/*
 * Waits until the turn is no longer that of @other, or for TCG_PATIENCE_MS. It spins first, since
 * most waits are shorter than a sleep and a wakeup.
 */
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
