/*
 * Has QEMU run the vCPUs in the order of the model's schedule. By itself QEMU goes round them all,
 * and lets each run for milliseconds. So we end each turn, and hold back all vCPUs but the next.
 */
#pragma once

#include "host/helpers/plugin/clock.h"
#include "host/helpers/plugin/vcpu.h"

struct turns {
	struct schedule *schedule;
	struct vcpu *vcpu; /* whose turn it is; NULL once that has ended */
};

extern __attribute__((visibility("hidden"))) struct turns turns;

/*
 * At a block of another vCPU than turns.vcpu. It may then get @long_turn ahead of the others.
 * Returns for how many ticks it has spun since its last turn.
 */
uint64_t turns_begin(struct vcpu *vcpu, uint64_t long_turn);

/* The slow path of turns_check(). */
void turns_end(struct vcpu *vcpu);

/* Inside a block, after a wait for a line. Those that asked meanwhile are to come first. */
void turns_after_wait(struct vcpu *vcpu);

/* At a block that ends in HLT. */
void turns_halt(struct vcpu *vcpu, uint64_t next_gva);

/* At a block that ends in PAUSE: without the model, and with it. */
void turns_back_off(struct vcpu *vcpu);
void turns_spin(struct vcpu *vcpu);

/* Just after @vcpu has written to its APIC's interrupt command register. */
void turns_send_ipi(struct vcpu *vcpu);

/* At an interrupt: for how many ticks an IPI to @vcpu is still on its way. */
uint64_t turns_await_ipi(const struct vcpu *vcpu);

/* @vcpu has worked for @ticks. Returns by how many that advances the guest's clock. */
static inline uint64_t turns_work(const struct vcpu *vcpu, uint64_t ticks)
{
	model_clock.busy_ticks[vcpu->index] += ticks;
	return schedule_work(turns.schedule, vcpu->index, ticks);
}

/* The same, for what its core has retired since the last call. */
static inline uint64_t turns_retire(struct vcpu *vcpu)
{
	uint64_t ticks = vcpu->core->retired - vcpu->clocked;

	vcpu->clocked = vcpu->core->retired;
	return turns_work(vcpu, ticks);
}

/* Once in each block. The block runs to its end all the same. */
static inline void turns_check(struct vcpu *vcpu)
{
	if (__builtin_expect(schedule_turn_is_over(turns.schedule), false))
		turns_end(vcpu);
}
