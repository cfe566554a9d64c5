/* Branch prediction: a small TAGE (Seznec and Michaud, 2006), and a stack of return addresses. */
#pragma once

#include "host/model/op.h"
#include "host/model/parameters.h"
#include "host/model/table.h"

#define PREDICTOR_TABLES 4
#define PREDICTOR_ENTRIES 2048

/* What is known of one branch by itself. It starts as zeros. */
struct branch {
	uint64_t target; /* the last one; of a conditional branch, whether it was taken */
	int8_t bias;
	uint8_t targets_seen;
	bool varies; /* it has gone more than one way, and so uses the history */
};

/* Each array is indexed by the slots of the table that is declared before it. */
struct predictor {
	uint64_t history;
	struct table pattern_keys[PREDICTOR_TABLES];
	struct pattern {
		int8_t counter; /* taken, unless it is negative */
		bool useful;
	} patterns[PREDICTOR_TABLES][PREDICTOR_ENTRIES + 1];
	struct table target_keys;
	uint64_t targets[PREDICTOR_ENTRIES + 1];
	struct table ordinal_keys;
	uint8_t ordinals[PREDICTOR_ENTRIES + 1]; /* of a target, among those of its branch */
	uint64_t returns[RETURN_STACK_SIZE];
	unsigned depth;
};

/* @predictor is zeroed. */
void predictor_init(struct predictor *predictor, struct pool *pool);

bool predictor_learn_direction(struct predictor *predictor, struct branch *branch,
			       uint64_t next_gva, bool taken);
bool predictor_learn_target(struct predictor *predictor, struct branch *branch, uint64_t next_gva,
			    uint64_t to_gva);

/*
 * The branch that ends at @next_gva has gone to @to_gva, or to 0 if that is not known. Returns
 * whether it was mispredicted.
 */
static inline bool predictor_misses(struct predictor *predictor, struct branch *branch,
				    enum op_kind kind, uint64_t next_gva, uint64_t to_gva)
{
	bool taken = to_gva != next_gva;

	if (kind == OP_CONDITIONAL)
		return to_gva && (branch->varies || taken != branch->target) &&
		       predictor_learn_direction(predictor, branch, next_gva, taken);
	if (kind == OP_RETURN)
		return predictor->returns[--predictor->depth % RETURN_STACK_SIZE] != to_gva &&
		       to_gva;
	if (kind == OP_CALL || kind == OP_INDIRECT_CALL)
		predictor->returns[predictor->depth++ % RETURN_STACK_SIZE] = next_gva;
	return (kind == OP_INDIRECT_CALL || kind == OP_INDIRECT_JUMP) && to_gva &&
	       (branch->varies || to_gva != branch->target) &&
	       predictor_learn_target(predictor, branch, next_gva, to_gva);
}
