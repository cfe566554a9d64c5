/* What to do with a stopped vCPU in each mode, whichever trigger stopped it. */
#pragma once

#include "host/event/counter.h"
#include "host/event/ticker.h"
#include "host/guest/target.h"

struct dispatch {
	struct sampler *sampler;
	struct probes *probes; /* or NULL */
	uint32_t timer_events;
	_Atomic enum target_mode mode; /* each vCPU follows at its next stop */
};

/* @tid is a thread of the process that runs the guest. */
void dispatch_init(struct dispatch *dispatch, const struct target_config *config, pid_t tid);

/* Empties the rings of the vCPU's @counters. */
void dispatch_take_overflows(const struct dispatch *dispatch, const struct vcpu_stop *stop,
			     struct counter_set *counters);

/* For a vCPU that has been in @mode since its last stop. */
void dispatch_take_tick(const struct dispatch *dispatch, enum target_mode mode,
			const struct vcpu_stop *stop, struct tick tick);

/* Takes @tick, brings the vCPU's own @mode up to date, and says what its ticker is to do. */
enum timer_order dispatch_serve(const struct dispatch *dispatch, enum target_mode *mode,
				const struct vcpu_stop *stop, struct tick tick);

/*
 * Once the kernel is up, it returns with the probes in place, or gone. @kick_all has every vCPU
 * stop, and returns whether the guest is running.
 */
void dispatch_set_mode(struct dispatch *dispatch, enum target_mode mode,
		       bool (*kick_all)(void *context), void *context);
