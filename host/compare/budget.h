/* Limits on single functions, from a small text file, checked against one recording. */
#pragma once

#include "host/profile/profile.h"

enum budget_measure {
	BUDGET_SELF,
	BUDGET_TOTAL,
	BUDGET_CALLS,
	BUDGET_DURATION,
};

struct budget {
	char *function;
	enum budget_measure measure;
	double limit;	     /* in percent, calls or nanoseconds */
	double percentile;   /* of a duration */
	double value;	     /* once checked */
	uint64_t unfinished; /* calls that are in no percentile */
	unsigned line;
};

/* Of struct budget. @path is for messages; @text is changed. */
GArray *budgets_parse(char *text, const char *path, GError **error);

/* Fails for a budget that the recording cannot answer, as that must not pass. */
bool budgets_measure(GArray *budgets, const struct profile *profile,
		     const struct recording *recording, const struct selection *selection,
		     GError **error);

static inline bool budget_is_kept(const struct budget *budget)
{
	return budget->value <= budget->limit;
}

const char *budget_measure_name(enum budget_measure measure);

/* "vfs_read: total 12.0%, over its budget of 10%", escaped. */
char *budget_describe(const struct budget *budget);
