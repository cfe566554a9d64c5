#include "host/compare/student.h"

#include <math.h>

static double mean_of(const double *values, unsigned count)
{
	double sum = 0;

	for (unsigned i = 0; i < count; i++)
		sum += values[i];
	return sum / count;
}

static double squares_of(const double *values, unsigned count)
{
	double mean = mean_of(values, count), sum = 0;

	for (unsigned i = 0; i < count; i++)
		sum += (values[i] - mean) * (values[i] - mean);
	return sum;
}

struct student_test student_test_of(const double *base, unsigned base_count, const double *new,
				    unsigned new_count)
{
	struct student_test test = { .shift = mean_of(new, new_count) - mean_of(base, base_count) };

	if (base_count < 2 || new_count < 2)
		return test;
	test.freedom = base_count + new_count - 2;
	test.error = sqrt((squares_of(base, base_count) + squares_of(new, new_count)) /
			  test.freedom * (1.0 / base_count + 1.0 / new_count));
	return test;
}

struct student_test student_test_of_pairs(const double *base, const double *new, unsigned count)
{
	struct student_test test = { mean_of(new, count) - mean_of(base, count), 0, count - 1 };

	for (unsigned i = 0; test.freedom && i < count; i++)
		test.error += pow(new[i] - base[i] - test.shift, 2) / test.freedom / count;
	test.error = sqrt(test.error);
	return test;
}

/* The chance that |t| is less than tan(@angle) * sqrt(@freedom): a finite series in its cosine. */
static double chance_within(double angle, unsigned freedom)
{
	double cosine = cos(angle), term = freedom % 2 ? cosine : 1, sum = 0;

	for (unsigned power = freedom % 2; power + 2 <= freedom; power += 2) {
		sum += term;
		term *= cosine * cosine * (power + 1) / (power + 2);
	}
	return freedom % 2 ? (angle + sin(angle) * sum) / M_PI_2 : sin(angle) * sum;
}

double student_test_margin(const struct student_test *test, double alpha)
{
	double low = 0, high = M_PI_2;

	if (!test->freedom)
		return INFINITY;
	for (unsigned halvings = 0; halvings < 40; halvings++) {
		double middle = (low + high) / 2;

		*(chance_within(middle, test->freedom) < 1 - 2 * alpha ? &low : &high) = middle;
	}
	return test->error * tan(high) * sqrt(test->freedom);
}
