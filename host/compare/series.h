/*
 * The runs of two kernels by turns, each a process of its own, kept in a folder that a later call
 * resumes.
 */
#pragma once

#include "host/compare/verdict.h"

struct series {
	char **const *record; /* for each side, the arguments of record */
	const char *folder;
	uint64_t max_runs, max_time_ns;
	double threshold;
	void (*announce)(enum side side, unsigned number, bool kept);
};

/* Makes or finds a folder below @parent for the runs whose inputs have @checksum. */
char *series_choose_folder(const char *parent, const char *checksum, bool in_doubt,
			   bool *passed_over, GError **error);

/*
 * Adds to @runs until the answer is clear or the budget is spent. If a run fails, @failed is set to
 * its side.
 */
struct verdict *series_run(const struct series *series, struct runs *runs, enum side *failed,
			   GError **error);
