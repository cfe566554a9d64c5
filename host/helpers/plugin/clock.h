/*
 * The guest's clock, where it follows what the guest runs. One thread then runs all vCPUs, in
 * turns that are short enough for their locks and caches to meet as on a real machine.
 */
#pragma once

#include "host/helpers/plugin/icount.h"
#include "host/helpers/plugin/plugin.h"
#include "host/model/op.h"
#include "host/model/parameters.h"

#define TICKS_PER_NS (TICKS(MODEL_HZ) / 1000000000)
#define TICKS_PER_UNIT ((int64_t)TICKS_PER_NS << TCG_MODEL_SHIFT) /* of the budget */
#define CLOCK_TURN_TICKS (1000 * TICKS_PER_NS)

struct model_clock {
	uint64_t ticks;
	int64_t owed_ticks; /* by which QEMU's clock is behind */
	uint64_t lead_ns;   /* over the guest's counter, as a block that faults is charged whole */
	unsigned awake;
	bool was_idle; /* and may have skipped ahead since */
	uint64_t busy_ticks[TCG_MAX_VCPUS];
};

extern __attribute__((visibility("hidden"))) struct model_clock model_clock;

/* A vCPU has worked for @ticks, and QEMU has taken @instructions from its budget for that. */
static inline void clock_advance(struct icount icount, uint64_t ticks, int64_t instructions)
{
	struct model_clock *clock = &model_clock;

	/* The others have the same time for their turns. */
	ticks = clock->awake > 1 ? ticks / clock->awake : ticks;
	clock->ticks += ticks;
	clock->owed_ticks += (int64_t)ticks - instructions * TICKS_PER_UNIT;
	clock->owed_ticks -=
		icount_take(icount, clock->owed_ticks / TICKS_PER_UNIT) * TICKS_PER_UNIT;
}

/* Lets the host see the time. */
static inline void clock_publish(void)
{
	atomic_store_explicit(&shared->clock_ns, model_clock.ticks / TICKS_PER_NS,
			      memory_order_relaxed);
	for (unsigned i = 0; i < shared->vcpu_count; i++)
		atomic_store_explicit(&shared->busy_ns[i], model_clock.busy_ticks[i] / TICKS_PER_NS,
				      memory_order_relaxed);
}

void clock_halt(unsigned vcpu, uint64_t next_gva);
void clock_wake(unsigned vcpu);

/* These come after an RDTSC, which tells how far an idle guest has skipped. */
uint64_t clock_counter_ns(const struct cpu *cpu);
void clock_follow(unsigned vcpu, const struct cpu *cpu, struct icount icount);
