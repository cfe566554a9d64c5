/*
 * For a vCPU that samples itself: a POSIX timer that signals its thread at the deadline of its
 * vcpu_timer. That thread makes every call.
 */
#pragma once

#include <time.h>

#include "host/event/timer.h"

enum ticker_state {
	TICKER_CLOSED,
	TICKER_OFF,
	TICKER_ARMED,
	TICKER_FIRED,
};

struct ticker {
	enum ticker_state state;
	timer_t alarm;
	struct vcpu_timer timer;
	struct vcpu_clock clock;
	uint64_t arming_ns[2]; /* what the last two took; the host may have preempted one */
	uint64_t fired_ns;
	bool was_retry; /* it had fired a moment too early, after a wait */

	/* For the other vCPUs. */
	pid_t tid;
	clockid_t cpu_clock;
	_Atomic uint64_t suspect_until_ns; /* of waiting for a host CPU */
};

/* Sets errno if it fails. */
bool ticker_open(struct ticker *ticker, uint64_t mean_ns, int signal);
void ticker_close(struct ticker *ticker);

/*
 * After a signal, which may have had another cause. The vCPU's time stands until ticker_obey().
 * @halted_ns counts from when the timer was last set.
 */
struct tick ticker_read(struct ticker *ticker, bool is_halted, uint64_t halted_ns);

/*
 * After ticker_read(): whether the vCPU of @other has work but no host CPU. @is_awake says that it
 * is known not to be halted.
 */
bool ticker_finds_waiting(const struct ticker *own, const struct ticker *other, bool is_awake);

void ticker_obey(struct ticker *ticker, enum timer_order order);
