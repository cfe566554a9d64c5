/*
 * Adds a vCPU's events to the function counter for the function, task and context in which they
 * happened, and stops the vCPU when a stack is needed. attribution.h says what the host does then.
 */
#pragma once

#include "host/helpers/plugin/vcpu.h"

/* A step is a run of instructions that the model has taken at once. This says where it was. */
struct step {
	const struct op *first; /* its first instruction */
	uint64_t gva;		/* the address that the vCPU's registers are valid for */
	uint64_t data_gva;
	unsigned branch_size; /* if that is just after @first, a branch: its size; else 0 */
};

/* The work until the next restart. The unit is the host's time to model one block. */
extern __attribute__((visibility("hidden"))) int64_t counters_work_left;

void counters_adopt(struct vcpu *vcpu);

/* Finds or makes the function counter for @segment and the vCPU's present owner. */
struct tcg_counter *counters_find(struct vcpu *vcpu, struct segment *segment);

/*
 * At the start of a block: stops the vCPU while the host makes samples of all function counters,
 * and then starts again with none.
 */
void counters_restart(const struct vcpu *vcpu);

/* Restarts if the guest will sleep so long that its counts would reach the recording late. */
void counters_before_sleep(const struct vcpu *vcpu, uint64_t until_ns);

/* Skips what the core has counted while nothing was sampled. */
void counters_resume(struct vcpu *vcpu);

/* As counters_add(), where the registers are of no use. The next step takes any stack. */
void counters_add_unseen(struct vcpu *vcpu);

/* @event has overflowed, or its sum has passed fallback_due. Stops the vCPU if it needs a stack. */
void counters_take_stack(struct vcpu *vcpu, unsigned event, const struct step *step);

static inline struct tcg_counter *counters_of(struct vcpu *vcpu, struct segment *segment)
{
	return segment->owner == vcpu->owner.key.word ? segment->counter :
							counters_find(vcpu, segment);
}

/* At the start of a block whose segments are known. */
static inline void counters_enter(struct vcpu *vcpu, bool takes_interrupts)
{
	if (__builtin_expect(atomic_load_explicit(&shared->wants_restart, memory_order_relaxed) ||
				     counters_work_left < 0,
			     false))
		counters_restart(vcpu);
	vcpu->segment = &vcpu->block->head;
	if (!atomic_load_explicit(&shared->sampling, memory_order_relaxed)) {
		vcpu->counter = NULL;
		return;
	}
	counters_work_left--;
	if (!vcpu->counter)
		counters_resume(vcpu);
	owner_follow(&vcpu->owner, vcpu->gva, takes_interrupts);
	vcpu->counter = counters_of(vcpu, vcpu->segment);
}

/* Moves to the segment of @op. */
static inline void counters_seek(struct vcpu *vcpu, const struct op *op)
{
	struct segment *segment = &vcpu->block->head;

	if (__builtin_expect(!segment->next, true))
		return;
	while (op >= vcpu->block->ops + segment->end)
		segment = segment->next;
	vcpu->segment = segment;
	vcpu->counter = vcpu->counter ? counters_of(vcpu, segment) : NULL;
}

/* Adds what the core has counted in @step to the vCPU's function counter. */
static inline void counters_add(struct vcpu *vcpu, const struct step *step)
{
	for (unsigned i = 0; vcpu->counter && i < vcpu->event_count; i++) {
		struct event_counter *event = &vcpu->events[i];
		struct tcg_sum *sum = &vcpu->counter->sums[i];
		uint64_t count = *event->count;

		if (count == event->seen)
			continue;
		sum->count += count - event->seen;
		event->seen = count;
		if (__builtin_expect(count >= event->due || sum->count > sum->fallback_due, false))
			counters_take_stack(vcpu, i, step);
	}
}
