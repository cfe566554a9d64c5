/* From the costs of two sets of runs to an answer. docs/ci.md states the method. */
#pragma once

#include "host/compare/transfers.h"
#include "host/compare/waits.h"
#include "host/compare/work.h"

enum verdict_kind {
	VERDICT_PASS,
	VERDICT_REGRESSION,
	VERDICT_INCONCLUSIVE,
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

/* A figure of the whole run. */
struct sum_change {
	struct change change;
	bool regressed;
	bool is_under; /* it is known to be under the threshold */
	bool is_settled;
	unsigned wild;	   /* new runs that lie far above the others */
	double detectable; /* the smallest relative change that would show; may be infinite */
};

struct verdict {
	enum verdict_kind kind;
	bool is_settled; /* more runs would not change it */
	double threshold;
	struct sum_change total;
	struct sum_change elapsed; /* only with runs_judge_elapsed() */
	bool waits_longer; /* in a regression: the total does not explain a longer elapsed time */
	struct longer_wait wait; /* see verdict_explain_wait() */
	struct runs *waits;
	struct transfers_change transfers; /* see transfers_explain() */
	struct work work;
	bool lacks_stacks; /* see paths_lack_stacks() */
	GArray *functions; /* of struct function_change, the largest added cost first */
};

/*
 * Each side needs a run. The chance of a wrong answer is shared among @looks at growing data, of
 * which this may be the last.
 */
struct verdict *verdict_reach(const struct runs *runs, double threshold, unsigned looks,
			      bool is_last);
void verdict_free(struct verdict *verdict);
DEFINE_OWNED(verdict);

/* The function whose regression added the most; NULL for none. */
const struct function_change *verdict_first_regression(const struct verdict *verdict);

/* Takes over @waits, runs of off-CPU time, and finds in them the wait that is longer. */
void verdict_explain_wait(struct verdict *verdict, struct runs *waits);

const char *verdict_name(enum verdict_kind kind);

static inline const struct function_change *verdict_function(const struct verdict *verdict,
							     guint index)
{
	return &g_array_index(verdict->functions, struct function_change, index);
}
