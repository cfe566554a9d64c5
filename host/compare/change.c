#include "host/compare/change.h"

#include <math.h>

#include "base/median.h"

#define ALPHA_INTERVAL 0.025

struct change_test *change_test_new(const struct runs *runs)
{
	struct change_test *test = g_new0(struct change_test, 1);

	test->runs = runs;
	test->base_count = runs_count(runs, SIDE_BASE);
	test->count = test->base_count + runs_count(runs, SIDE_NEW);
	test->values = g_new0(double, test->count);
	if (!runs->repeat)
		test->rank = rank_test_new(test->base_count, test->count - test->base_count);
	test->is_paired = runs->layouts_vary && test->count == 2 * test->base_count;
	for (unsigned i = 0; test->is_paired && i < test->base_count; i++)
		test->is_paired = change_test_run(test, i)->layout ==
				  change_test_run(test, test->base_count + i)->layout;
	return test;
}

void change_test_free(struct change_test *test)
{
	rank_test_free(test->rank);
	g_free(test->values);
	g_free(test);
}

const struct run_costs *change_test_run(const struct change_test *test, unsigned index)
{
	enum side side = index < test->base_count ? SIDE_BASE : SIDE_NEW;

	return &g_array_index(test->runs->costs[side], struct run_costs,
			      index - (side ? test->base_count : 0));
}

struct cost change_test_cost(const struct change_test *test, unsigned index, uint32_t id)
{
	return runs_cost(change_test_run(test, index), id);
}

struct change_bounds change_bounds(const struct change_test *test, double alpha)
{
	double margin = test->rank ? INFINITY : student_test_margin(&test->student, alpha);
	double low = test->rank ? rank_test_low(test->rank, alpha) : test->student.shift - margin;
	double high = test->rank ? rank_test_high(test->rank, alpha) : test->student.shift + margin;

	return (struct change_bounds){ low - test->allowance, high + test->allowance,
				       margin <= test->allowance / 2 };
}

struct change change_measure(struct change_test *test, double least_whole, double allowance,
			     double more)
{
	const double *new = test->values + test->base_count;
	struct change change = { .base = median_of(test->values, test->base_count) };
	struct change_bounds bounds;

	if (test->rank)
		rank_test_load(test->rank, test->values, new);
	else if (test->is_paired)
		test->student = student_test_of_pairs(test->values, new, test->base_count);
	else
		test->student = student_test_of(test->values, test->base_count, new,
						test->count - test->base_count);
	test->allowance = allowance * change.base + more;
	change.whole = MAX(change.base, least_whole);
	bounds = change_bounds(test, ALPHA_INTERVAL);
	/* Two runs can differ by more than the median run costs, but a cost is never negative. */
	change.added =
		MAX(test->rank ? rank_test_shift(test->rank) : test->student.shift, -change.whole);
	change.low = isfinite(bounds.low) ? MAX(bounds.low, -change.whole) : bounds.low;
	change.high = MAX(bounds.high, -change.whole);
	return change;
}
