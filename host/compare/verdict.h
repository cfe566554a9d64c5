/* From the costs of two sets of runs to an answer. docs/ci.md states the method. */
#pragma once

#include "host/compare/runs.h"

enum verdict_kind {
	VERDICT_PASS,
	VERDICT_REGRESSION,
	VERDICT_INCONCLUSIVE,
};

/*
 * In the event's unit, for one run. The bounds are those of a 95% interval: infinite for too few
 * runs, and otherwise never below -@whole.
 */
struct change {
	double base;
	double added, low, high;
	double whole; /* what a relative change is of: @base, but never zero */
};

enum finding {
	FINDING_NONE,
	FINDING_REGRESSION,
	FINDING_SUSPECT, /* large, but these runs cannot tell it from noise */
	FINDING_MOVED,
	FINDING_IMPROVEMENT,
};

struct function_change {
	const struct profile_function *function;
	struct change own, inclusive;
	enum finding finding;
	bool appeared, vanished;
	uint32_t path; /* of a regression: a node in the tree of the runs' names */
};

struct verdict {
	enum verdict_kind kind;
	double threshold;
	struct change total;
	bool total_regressed;
	double detectable; /* the smallest relative change of the total that would show; may be
			      infinite */
	GArray *functions; /* of struct function_change, the largest added cost first */
};

/* Each side needs a run. The chance of a false alarm is shared among @looks at growing data. */
struct verdict *verdict_reach(const struct runs *runs, double threshold, unsigned looks);
void verdict_free(struct verdict *verdict);
DEFINE_OWNED(verdict);

const char *verdict_name(enum verdict_kind kind);

static inline const struct function_change *verdict_function(const struct verdict *verdict,
							     guint index)
{
	return &g_array_index(verdict->functions, struct function_change, index);
}

static inline double change_relative(const struct change *change)
{
	return change->added / change->whole;
}
