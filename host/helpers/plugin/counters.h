/*
 * Adds a vCPU's counts to the cell of the function, task and context that they came about in, and
 * holds the vCPU when the host wants its stack; see ledger.h.
 */
#pragma once

#include "host/helpers/plugin/vcpu.h"

/* Where the counts of a step came about. */
struct step {
	const struct op *first; /* of those that were run */
	uint64_t gva;		/* at which the registers stand */
	uint64_t data_gva;
	unsigned branch_size; /* if they stand after @first, a branch */
};

/* Until the next restart. The unit is the host's work for one block under the model. */
extern __attribute__((visibility("hidden"))) int64_t counters_work_left;

void counters_adopt(struct vcpu *vcpu);

/* For the owner that the vCPU has now. */
struct tcg_counter *counters_find(struct vcpu *vcpu, struct segment *segment);

/* Holds the vCPU, at the start of a block, while the host empties all cells. */
void counters_restart(const struct vcpu *vcpu);

/* Restarts them if the idle guest would otherwise keep its counts back for long. */
void counters_before_sleep(const struct vcpu *vcpu, uint64_t until_ns);

/* What was counted while nothing was sampled goes to no cell. */
void counters_resume(struct vcpu *vcpu);

void counters_take_stack(struct vcpu *vcpu, unsigned event, const struct step *step);

static inline struct tcg_counter *counters_of(struct vcpu *vcpu, struct segment *segment)
{
	return segment->owner == vcpu->owner.key.word ? segment->counter :
							counters_find(vcpu, segment);
}

/* At the start of a block that has been named. */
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
