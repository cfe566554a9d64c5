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
extern __attribute__((visibility("hidden"))) int64_t cells_work_left;

void cells_adopt(struct vcpu *vcpu);

/* For the owner that the vCPU has now. */
struct tcg_cell *cells_find(struct vcpu *vcpu, struct segment *segment);

/* Holds the vCPU, at the start of a block, while the host empties all cells. */
void cells_restart(const struct vcpu *vcpu);

/* Restarts them if the idle guest would otherwise keep its counts back for long. */
void cells_before_sleep(const struct vcpu *vcpu, uint64_t until_ns);

/* What was counted while nothing was sampled goes to no cell. */
void cells_resume(struct vcpu *vcpu);

void cells_hold(struct vcpu *vcpu, unsigned meter, const struct step *step);

static inline struct tcg_cell *cells_of(struct vcpu *vcpu, struct segment *segment)
{
	return segment->owner == vcpu->owner.key.word ? segment->cell : cells_find(vcpu, segment);
}

/* At the start of a block that has been named. */
static inline void cells_enter(struct vcpu *vcpu, bool takes_interrupts)
{
	if (__builtin_expect(atomic_load_explicit(&shared->wants_restart, memory_order_relaxed) ||
				     cells_work_left < 0,
			     false))
		cells_restart(vcpu);
	vcpu->segment = &vcpu->block->head;
	if (!atomic_load_explicit(&shared->sampling, memory_order_relaxed)) {
		vcpu->cell = NULL;
		return;
	}
	cells_work_left--;
	if (!vcpu->cell)
		cells_resume(vcpu);
	owner_follow(&vcpu->owner, vcpu->gva, takes_interrupts);
	vcpu->cell = cells_of(vcpu, vcpu->segment);
}

/* Moves to the segment of @op. */
static inline void cells_seek(struct vcpu *vcpu, const struct op *op)
{
	struct segment *segment = &vcpu->block->head;

	if (__builtin_expect(!segment->next, true))
		return;
	while (op >= vcpu->block->ops + segment->end)
		segment = segment->next;
	vcpu->segment = segment;
	vcpu->cell = vcpu->cell ? cells_of(vcpu, segment) : NULL;
}

static inline void cells_account(struct vcpu *vcpu, const struct step *step)
{
	for (unsigned i = 0; vcpu->cell && i < vcpu->meter_count; i++) {
		struct meter *meter = &vcpu->meters[i];
		struct tcg_sum *sum = &vcpu->cell->sums[i];
		uint64_t count = *meter->count;

		if (count == meter->seen)
			continue;
		sum->count += count - meter->seen;
		meter->seen = count;
		if (__builtin_expect(count >= meter->due || sum->count > sum->witnessed, false))
			cells_hold(vcpu, i, step);
	}
}
