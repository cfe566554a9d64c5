/* How much one figure differs between the sides, and how sure that is. */
#pragma once

#include "host/compare/rank.h"
#include "host/compare/runs.h"
#include "host/compare/student.h"

/*
 * In the figure's unit, for one run. The bounds are those of a 95% interval: infinite for too few
 * runs, and otherwise never below -@whole.
 */
struct change {
	double base;
	double added, low, high;
	double whole; /* what a relative change is of: @base, but never zero */
};

/* Tests one figure after another, in the way that suits the runs. */
struct change_test {
	const struct runs *runs;
	unsigned base_count, count;
	double *values; /* for each run, the base's first; the caller fills it in */

	struct rank_test *rank; /* NULL if the counts repeat */
	bool is_paired;		/* the sides have the same layouts, in the same order */
	struct student_test student;
	double allowance;
};

struct change_test *change_test_new(const struct runs *runs);
void change_test_free(struct change_test *test);
DEFINE_OWNED(change_test);

const struct run_costs *change_test_run(const struct change_test *test, unsigned index);
struct cost change_test_cost(const struct change_test *test, unsigned index, uint32_t id);

/*
 * Measures the change in @test->values, to which change_bounds() then refers. The interval is
 * widened by @allowance times the base's value, plus @more. A relative change is divided by at
 * least @least_whole.
 */
struct change change_measure(struct change_test *test, double least_whole, double allowance,
			     double more);

struct change_bounds {
	double low, high;
	bool is_settled; /* more runs would hardly narrow them */
};

/* The true change lies beyond each with a chance of at most @alpha. */
struct change_bounds change_bounds(const struct change_test *test, double alpha);

static inline double change_relative(const struct change *change)
{
	return change->added / change->whole;
}
