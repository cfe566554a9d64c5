/*
 * The timer of every target: when to sample a vCPU, and what the sample weighs. It only works out
 * the deadline. How that wakes a thread and stops the vCPU is up to the target.
 *
 * It runs on the vCPU's own time, in which the vCPU either executes or is halted. Waiting for a
 * host CPU is steal, and our own work counts as neither. A host tends to preempt a vCPU at
 * particular points, such as just as it wakes, so a timer on the wall clock would see those too
 * often.
 *
 * The QEMU plugin has this code too, so it uses only the C library.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/*
 * Periods are exponential, so that the chance of a sample is the same at every moment. Any least
 * period would hide what comes right after a sample, and the guest's tick often does: one that
 * falls due while the vCPU is stopped is delivered as it resumes.
 */
struct jitter {
	uint64_t mean_ns;
	unsigned short state[3];
};

void jitter_init(struct jitter *jitter, uint64_t mean_ns);
uint64_t jitter_next(struct jitter *jitter);

struct thread_times {
	uint64_t cpu_ns;
	uint64_t wait_ns;
};

/* The time of one vCPU's thread. */
struct vcpu_clock {
	int schedstat_fd; /* -1 if the host kernel keeps no such figures */
	bool own_thread;
	uint64_t resumed_ns;
	struct thread_times resumed;

	/* Between the last resume and the last stop. */
	uint64_t absent_ns; /* the time that was not its own */
	bool was_waiting;   /* for a host CPU, for much of that time */

	/* Not yet given to a sample. */
	uint64_t ran_ns;
	uint64_t stolen_ns;

	/*
	 * A sample weighs the recent mean of the time between samples. Its own interval would make
	 * what follows a sample light; this way the weights still add up to the time that has
	 * passed.
	 */
	uint64_t mean_ns;
	uint64_t samples;

	/* Equal weights take less room in a file, so they follow that mean in steps. */
	uint64_t weight_ns;
	int64_t owed_ns; /* what they have fallen short of it */
};

/* @tid is the vCPU's thread. */
void vcpu_clock_open(struct vcpu_clock *clock, pid_t tid);
void vcpu_clock_close(struct vcpu_clock *clock);

/* Zeros once the thread has ended. The CPU time is exact only for a thread that is asleep. */
struct thread_times vcpu_clock_read(const struct vcpu_clock *clock);

struct tick {
	uint64_t weight_ns; /* of the sample, or 0 if none is due yet */
	uint64_t stolen_ns; /* 0 until enough has built up for a sample of its own */
};

/* A period of which only this share is missing counts as over. */
#define VCPU_CLOCK_SLACK 8

/* Takes out the steal, and a sample if the vCPU has run for @due_ns. */
struct tick vcpu_clock_take(struct vcpu_clock *clock, uint64_t due_ns);

/*
 * A timer serves the vCPUs that stop together: one, or through a gdb stub all of them. They share a
 * period, which ends when the first of them has run for that long. At each stop the caller calls
 * vcpu_timer_account(), vcpu_timer_take() and, as the vCPUs go on, vcpu_timer_set().
 */
struct vcpu_timer {
	struct vcpu_clock *clocks; /* the caller's, one for each vCPU */
	unsigned count;
	bool starts_soon; /* the first period is short, so that the shortest command has a sample */
	struct jitter jitter;
	uint64_t due_ns;      /* the period drawn, in the vCPUs' own time */
	uint64_t deadline_ns; /* by the host's clock; NEVER while the timer is stopped */

	/* Of the last stop. */
	bool has_expired;
	unsigned waiting; /* how many of @clocks have was_waiting */
};

/* Leaves it stopped. */
void vcpu_timer_init(struct vcpu_timer *timer, struct vcpu_clock *clocks, unsigned count,
		     uint64_t mean_ns, bool starts_soon);

enum timer_order {
	TIMER_STOP,
	TIMER_CONTINUE, /* with the rest of the period; a stopped timer restarts */
	TIMER_RESTART,	/* forgets the time that no sample has taken yet */
};

/* Sets the deadline. The time since the vCPUs stopped is ours, and is not counted. */
void vcpu_timer_set(struct vcpu_timer *timer, enum timer_order order);

/*
 * Its two halves, for a caller that works between them and sets the deadline itself. The first
 * takes no TIMER_STOP, and returns what is left of the period.
 */
uint64_t vcpu_timer_prepare(struct vcpu_timer *timer, enum timer_order order);
void vcpu_timer_resume(struct vcpu_timer *timer);

#define VCPU_HALTS_UNKNOWN (UINT64_MAX / 2)

/*
 * Divides the time from vcpu_timer_set() to @stopped_ns into the vCPUs' own and steal. @halted_ns
 * is how much of it was spent halted, or VCPU_HALTS_UNKNOWN. If the stop woke a vCPU that
 * @is_halted, its wait for a host CPU after the deadline is our doing, and is not steal.
 */
void vcpu_timer_account(struct vcpu_timer *timer, uint64_t stopped_ns, bool is_halted,
			uint64_t halted_ns);

/*
 * Fills in a tick for each vCPU, and draws the next period if any has a sample. A stop before the
 * deadline, such as a counter's, is not at a random moment, and gives no sample.
 */
void vcpu_timer_take(struct vcpu_timer *timer, struct tick *ticks);

/*
 * Before vcpu_timer_take(): lets this stop give no sample. Periods have no memory, so it is fair to
 * go on with the rest of this one, or to draw another if it is over.
 */
void vcpu_timer_postpone(struct vcpu_timer *timer);

/* In place of vcpu_timer_account(), if the time since vcpu_timer_set() was our own cost. */
void vcpu_timer_skip(struct vcpu_timer *timer);

/* Whether one of its vCPUs other than @vcpu was waiting for a host CPU before this stop. */
static inline bool vcpu_timer_another_waits(const struct vcpu_timer *timer, unsigned vcpu)
{
	return timer->waiting > timer->clocks[vcpu].was_waiting;
}
