/*
 * Whether the sides did the same amount of work. A benchmark that runs for a set time answers a
 * slower kernel with fewer operations, and then its costs say nothing.
 */
#pragma once

#include "host/compare/change.h"

struct work {
	bool is_unequal; /* in runs that lasted equally long */
	bool is_settled; /* no further run would change that */
	double change;	 /* -0.5 is half as much; only if it is unequal */
};

/* @elapsed is the relative change of the time that the runs took. */
struct work work_judge(struct change_test *test, double elapsed, double threshold);
