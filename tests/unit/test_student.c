#include <math.h>

#include "host/compare/student.h"
#include "tests/unit/unit.h"

static double quantile(unsigned freedom, double alpha)
{
	return student_test_margin(&(struct student_test){ .error = 1, .freedom = freedom }, alpha);
}

TEST(margins_are_those_of_the_printed_tables)
{
	assert_float_equal(quantile(1, 0.025), 12.706, 0.001);
	assert_float_equal(quantile(2, 0.005), 9.925, 0.001);
	assert_float_equal(quantile(3, 0.05), 2.353, 0.001);
	assert_float_equal(quantile(10, 0.001), 4.144, 0.001);
	assert_float_equal(quantile(29, 0.025), 2.045, 0.001);
	assert_true(isinf(quantile(0, 0.025)));
}

static double draw_normal(GRand *random)
{
	return sqrt(-2 * log(g_rand_double_range(random, 1e-12, 1))) *
	       cos(g_rand_double_range(random, 0, 2 * M_PI));
}

static bool holds(struct student_test test, double shift)
{
	return fabs(test.shift - shift) <= student_test_margin(&test, 0.025);
}

TEST(intervals_hold_the_true_shift_as_often_as_they_say)
{
	unsigned apart = 0, paired = 0;
	SEEDED(random);

	for (unsigned round = 0; round < 2000; round++) {
		double base[3], new[3];

		for (unsigned i = 0; i < 3; i++) {
			base[i] = draw_normal(random);
			new[i] = 5 + draw_normal(random);
		}
		apart += holds(student_test_of(base, 3, new, 2), 5);
		for (unsigned i = 0; i < 3; i++) {
			base[i] += 100 * i;
			new[i] += 100 * i;
		}
		paired += holds(student_test_of_pairs(base, new, 3), 5);
	}
	assert_in_range(apart, 1870, 1930);
	assert_in_range(paired, 1870, 1930);
}

TEST(one_wild_run_in_six_moves_nothing)
{
	const double base[] = { 10, 11, 12, 10, 11, 12 }, new[] = { 11, 12, 13, 11, 12, 90 };
	struct student_test test = student_test_of_pairs(base, new, 6);

	assert_float_equal(test.shift, 1, 1e-9);
	assert_float_equal(student_test_margin(&test, 0.025), 0, 1e-9);
	test = student_test_of(base, 6, new, 6);
	assert_true(holds(test, 1) && student_test_margin(&test, 0.025) < 3);
}

RUN_TESTS(T(margins_are_those_of_the_printed_tables), T(one_wild_run_in_six_moves_nothing),
	  T(intervals_hold_the_true_shift_as_often_as_they_say))
