/* Branch prediction: a small TAGE (Seznec and Michaud, 2006), and a stack of return addresses. */
#pragma once

#include "host/model/op.h"
#include "host/model/parameters.h"

#define PREDICTOR_TABLES 4
#define PREDICTOR_BITS 11

/* What is known of one branch by itself. It starts as zeros. */
struct branch {
	uint64_t target; /* the last one; of a conditional branch, whether it was taken */
	int8_t bias;
	bool varies; /* only then does it need the history, or add to it */
};

struct predictor {
	uint64_t history;
	struct pattern {
		uint16_t tag;
		int8_t counter; /* taken, unless it is negative */
		bool useful;
	} patterns[PREDICTOR_TABLES][1 << PREDICTOR_BITS];
	struct {
		uint64_t key, target;
	} targets[1 << PREDICTOR_BITS];
	uint64_t returns[RETURN_STACK_SIZE];
	unsigned depth;
};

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
