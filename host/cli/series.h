/*
 * The runs of two kernels by turns, each a process of its own, kept in a folder that a later call
 * resumes.
 */
#pragma once

#include "host/cli/compare_options.h"
#include "host/compare/verdict.h"

/*
 * Adds to @runs until the answer is clear or the budget is spent. On an error, @failed is whose run
 * it was, or SIDE_COUNT.
 */
struct verdict *series_run(const struct compare_options *options, struct runs *runs,
			   enum side *failed, GError **error);
