/*
 * The guest's clock in the model's mode, where it advances by what the guest runs. The vCPUs run
 * in turns here, but at once in the guest's time, so it is the mean of those that are awake.
 */
#pragma once

#include "host/helpers/plugin/icount.h"
#include "host/helpers/plugin/plugin.h"
#include "host/model/schedule.h"

#define TICKS_PER_UNIT ((int64_t)TICKS_PER_NS << TCG_MODEL_SHIFT) /* of icount */

struct model_clock {
	uint64_t ticks;
	int64_t owed_ticks; /* by which QEMU's clock is behind */
	uint64_t lead_ns;   /* ours over the TSC: we charge all of a block that faults */
	bool was_idle; /* all vCPUs halted, so QEMU's clock may have skipped to the next timer */
	uint64_t busy_ticks[TCG_MAX_VCPUS];
};

extern __attribute__((visibility("hidden"))) struct model_clock model_clock;

/* Advances the clock by @ticks, for which QEMU has counted @instructions. Corrects that icount. */
static inline void clock_advance(struct icount icount, uint64_t ticks, int64_t instructions)
{
	struct model_clock *clock = &model_clock;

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

void clock_halt(unsigned vcpu, uint64_t next_gva, bool is_last);

/*
 * Only just after an RDTSC. Its result is QEMU's clock, and shows how far an idle guest has
 * skipped. The first returns it, and the second moves our clock up to it.
 */
uint64_t clock_counter_ns(const struct cpu *cpu);
void clock_follow(unsigned vcpu, const struct cpu *cpu, struct icount icount);
