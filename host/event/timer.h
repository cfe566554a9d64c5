/*
 * The timer trigger: when to sample a vCPU, and what the sample weighs.
 *
 * It runs on the vCPU's own time, in which the vCPU either executes or is halted. Waiting for a
 * host CPU is steal, and our own work is nobody's. A host tends to preempt a vCPU at particular
 * points, such as just as it wakes, so a timer on the wall clock would see those too often.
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

/* The first period is short, so that even the shortest command has a sample. */
uint64_t jitter_first(struct jitter *jitter);

struct thread_times {
	uint64_t cpu_ns;
	uint64_t wait_ns;
};

struct vcpu_clock {
	int schedstat_fd; /* -1 if the host kernel keeps no such figures */
	bool own_thread;
	uint64_t resumed_ns;
	struct thread_times resumed;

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

/* Forgets what has passed. */
void vcpu_clock_reset(struct vcpu_clock *clock);
void vcpu_clock_resume(struct vcpu_clock *clock);

struct vcpu_interval {
	uint64_t end_ns;
	uint64_t late_ns;   /* for a halted vCPU: what it waited only because we woke it */
	uint64_t halted_ns; /* or VCPU_HALTS_UNKNOWN */
};

#define VCPU_HALTS_UNKNOWN (UINT64_MAX / 2)

/*
 * Divides the time since vcpu_clock_resume() into the vCPU's own and steal. Returns how much of
 * it was not its own.
 */
uint64_t vcpu_clock_account(struct vcpu_clock *clock, struct vcpu_interval interval);

struct tick {
	uint64_t weight_ns; /* of the sample, or 0 if none is due yet */
	uint64_t stolen_ns; /* 0 until enough has built up for a sample of its own */
};

/* A period of which only this share is missing counts as over. */
#define VCPU_CLOCK_SLACK 8

struct tick vcpu_clock_take(struct vcpu_clock *clock, uint64_t due_ns);

enum timer_order {
	TIMER_STOP,
	TIMER_CONTINUE,
	TIMER_RESTART,
};
