/*
 * The guest's time, by which samples, marks and waits are measured. It starts at the launch. It
 * runs with the host's time, unless a backend simulates it. The host's time is a plain number of
 * nanoseconds (base/clock.h), so the compiler refuses to mix the two.
 */
#pragma once

#include <glib.h>
#include <stdatomic.h>

#include "base/clock.h"

struct guest_time {
	uint64_t ns;
};

/* It starts zeroed. */
struct guest_clock {
	uint64_t launch_host_ns;

	/* A backend that simulates time sets both, before the guest starts. */
	const _Atomic uint64_t *simulated_ns;
	const _Atomic uint64_t *busy_ns; /* how long each vCPU has worked */

	_Atomic uint64_t last_stamp_ns;
};

/* The time of a vCPU's stop, which began at @host_ns. A simulated clock stands still in a stop. */
static inline struct guest_time guest_clock_at(const struct guest_clock *clock, uint64_t host_ns)
{
	if (clock->simulated_ns)
		return (struct guest_time){ *clock->simulated_ns };
	return (struct guest_time){ host_ns - MIN(host_ns, clock->launch_host_ns) };
}

static inline struct guest_time guest_clock_now(const struct guest_clock *clock)
{
	return guest_clock_at(clock, clock_now_ns());
}

/* The same, but later than every stamp so far, so that a mark follows the samples before it. */
static inline struct guest_time guest_clock_stamp(struct guest_clock *clock)
{
	struct guest_time now = guest_clock_now(clock);

	if (clock->simulated_ns)
		clock->last_stamp_ns = now.ns = MAX(now.ns, clock->last_stamp_ns + 1);
	return now;
}

/* 0 if @end comes first. */
static inline uint64_t guest_time_between(struct guest_time start, struct guest_time end)
{
	return end.ns - MIN(end.ns, start.ns);
}
