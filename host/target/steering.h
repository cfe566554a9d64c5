/* What to do with a stopped vCPU in each mode, whichever trigger stopped it. */
#pragma once

#include "host/target/target.h"
#include "host/target/ticker.h"

struct steering {
	struct sampler *sampler;
	struct probes *probes; /* or NULL */
	uint32_t timer_events;
	_Atomic enum target_mode mode; /* each vCPU follows at its next stop */
};

struct stop {
	unsigned vcpu;
	struct regs regs;
	bool started; /* by the kernel */
	bool halted;
	bool in_device;
	bool in_probe;
};

/* @tid is a thread of the process that runs the guest. */
void steering_init(struct steering *steering, const struct target_config *config, pid_t tid);

void steering_take(const struct steering *steering, const struct stop *stop,
		   struct trigger trigger);

/* For a vCPU that has been in @mode since its last stop. */
void steering_take_tick(const struct steering *steering, enum target_mode mode,
			const struct stop *stop, struct tick tick);

/* Takes @tick, brings the vCPU's own @mode up to date, and says what its ticker is to do. */
enum ticker_order steering_serve(const struct steering *steering, enum target_mode *mode,
				 const struct stop *stop, struct tick tick);

/*
 * Once the kernel is up, it returns with the probes in place, or gone. @kick_all has every vCPU
 * stop, and returns whether the guest is running.
 */
void steering_set_mode(struct steering *steering, enum target_mode mode,
		       bool (*kick_all)(void *context), void *context);
