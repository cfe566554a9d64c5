#include <math.h>

#include "host/compare/rank.h"
#include "tests/unit/unit.h"

/* Of all ways to call five of eleven values new, the share that is at least as extreme as each. */
TEST(a_gain_is_sure_by_the_share_of_all_orders_that_are_as_extreme)
{
	OWNED(rank_test) test = rank_test_new(6, 5);
	unsigned against[2048], orders = 0;
	static double values[2048][2][11];

	for (unsigned mask = 0; mask < 2048; mask++) {
		unsigned counts[2] = { 0 };

		if (__builtin_popcount(mask) != 5)
			continue;
		against[orders] = 0;
		for (unsigned value = 0; value < 11; value++) {
			against[orders] += mask >> value & 1 ? 0 : counts[1];
			values[orders][mask >> value & 1][counts[mask >> value & 1]++] = value;
		}
		orders++;
	}
	for (unsigned i = 0; i < orders; i++) {
		unsigned as_extreme = 0;

		for (unsigned j = 0; j < orders; j++)
			as_extreme += against[j] <= against[i];
		rank_test_load(test, values[i][0], values[i][1]);
		assert_true(as_extreme == orders ||
			    rank_test_low(test, (as_extreme + 0.5) / orders) > 0);
		assert_true(rank_test_low(test, (as_extreme - 0.5) / orders) < 0);
	}
}

TEST(three_runs_a_side_bound_nothing)
{
	OWNED(rank_test) test = rank_test_new(3, 3);

	rank_test_load(test, (double[]){ 1, 2, 3 }, (double[]){ 11, 12, 13 });
	assert_true(fabs(rank_test_shift(test) - 10) < 1e-12);
	assert_true(isinf(rank_test_low(test, 0.025)) && isinf(rank_test_high(test, 0.025)));
}

TEST(intervals_hold_the_true_shift_as_often_as_they_say)
{
	static const unsigned sizes[] = { 8, 50, 60 };
	g_autoptr(GRand) random = g_rand_new_with_seed(7);

	for (size_t size = 0; size < G_N_ELEMENTS(sizes); size++) {
		OWNED(rank_test) test = rank_test_new(sizes[size], sizes[size]);
		unsigned held = 0;

		for (unsigned round = 0; round < 600; round++) {
			double values[2][60];

			for (unsigned i = 0; i < 2 * sizes[size]; i++)
				values[i % 2][i / 2] =
					3 * (i % 2) - log(g_rand_double_range(random, 1e-9, 1));
			rank_test_load(test, values[0], values[1]);
			held += rank_test_low(test, 0.025) <= 3 && rank_test_high(test, 0.025) >= 3;
		}
		assert_in_range(held, 555, 588);
	}
}

RUN_TESTS(T(a_gain_is_sure_by_the_share_of_all_orders_that_are_as_extreme),
	  T(three_runs_a_side_bound_nothing), T(intervals_hold_the_true_shift_as_often_as_they_say))
