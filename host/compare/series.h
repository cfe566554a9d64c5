/* Runs two kernels by turns, and keeps the recordings in a folder that a later call resumes. */
#pragma once

#include "host/compare/verdict.h"

struct series {
	char **const *record; /* for each side, the command "record" and its arguments */
	/* Of all that each side's runs depend on. NULL if that is not known. */
	const char *checksums[SIDE_COUNT];
	const char *parent; /* of the folders of all comparisons */
	uint64_t max_runs, max_time_ns;
	double threshold;
	void (*announce)(enum side side, const char *run, bool kept);
	char *folder; /* the caller frees it */
};

/* Makes or finds the folder. Sets @passed_over if there is one of earlier runs that is not used. */
bool series_choose_folder(struct series *series, bool *passed_over, GError **error);

/*
 * Adds to @runs until the answer is clear or the budget is spent. If a run fails, @failed is set to
 * its side.
 */
struct verdict *series_run(const struct series *series, struct runs *runs, enum side *failed,
			   GError **error);
