/* Limits on single functions, from a small text file, checked against one recording. */
#pragma once

#include "host/profile/estimate.h"

enum budget_measure {
	BUDGET_SELF,
	BUDGET_TOTAL,
	BUDGET_CALLS,
	BUDGET_DURATION,
};

/* From the best to the worst. */
enum budget_result {
	BUDGET_KEPT,
	BUDGET_UNSURE,
	BUDGET_OVER,
};

/* How far a value can be trusted. */
enum budget_basis {
	BUDGET_COUNTED,
	BUDGET_LOWER_BOUND, /* unfinished or inlined calls could raise it */
	BUDGET_SAMPLED,	    /* it has an interval, and is judged without it */
	BUDGET_ESTIMATED,   /* it repeats, so another run would not show its error */
};

struct budget {
	char *function;
	char *stem; /* @function without a suffix such as ".isra.0": all its copies count as one */
	enum budget_measure measure;
	double limit;	   /* in percent, calls or nanoseconds */
	double percentile; /* of a duration */
	double value;	   /* once checked */
	enum budget_basis basis;
	struct estimate_interval interval;
	unsigned line;
};

/* Of struct budget. @path is for messages; @text is changed. */
GArray *budgets_parse(char *text, const char *path, GError **error);

/* Fails for a budget that the recording cannot answer, as that must not pass. */
bool budgets_measure(GArray *budgets, const struct profile *profile,
		     const struct recording *recording, const struct selection *selection,
		     GError **error);

static inline bool budget_has_interval(const struct budget *budget)
{
	return budget->basis == BUDGET_SAMPLED || budget->basis == BUDGET_ESTIMATED;
}

enum budget_result budget_judge(const struct budget *budget);

/* A line on how to settle a budget that is unsure. */
const char *budget_advice(const struct profile *profile);

const char *budget_measure_name(enum budget_measure measure);

/* "vfs_read: total 12.0%, over its budget of 10%", escaped. */
char *budget_describe(const struct budget *budget);
