#include "host/compare/student.h"

#include <glib.h>
#include <math.h>

#include "base/median.h"

#define TRIMMED_SHARE 5 /* at each end */

struct trimmed {
	double mean;
	double squares; /* about the mean, with those that are left out moved to the nearest kept */
	unsigned kept;
};

static struct trimmed trim(const double *values, unsigned count)
{
	g_autofree double *sorted = g_memdup2(values, count * sizeof(*values));
	unsigned cut = count / TRIMMED_SHARE;
	struct trimmed trimmed = { .kept = count - 2 * cut };
	double centre = 0;

	median_sort(sorted, count);
	for (unsigned i = 0; i < count; i++) {
		trimmed.mean += i >= cut && i < count - cut ? sorted[i] / trimmed.kept : 0;
		sorted[i] = CLAMP(sorted[i], sorted[cut], sorted[count - cut - 1]);
		centre += sorted[i] / count;
	}
	for (unsigned i = 0; i < count; i++)
		trimmed.squares += (sorted[i] - centre) * (sorted[i] - centre);
	return trimmed;
}

struct student_test student_test_of(const double *base, unsigned base_count, const double *new,
				    unsigned new_count)
{
	struct trimmed before = trim(base, base_count), after = trim(new, new_count);
	struct student_test test = { .shift = after.mean - before.mean };

	if (base_count < 2 || new_count < 2)
		return test;
	test.freedom = before.kept + after.kept - 2;
	test.error = sqrt((before.squares + after.squares) / test.freedom *
			  (1.0 / before.kept + 1.0 / after.kept));
	return test;
}

struct student_test student_test_of_pairs(const double *base, const double *new, unsigned count)
{
	g_autofree double *differences = g_new(double, count);
	struct trimmed trimmed;

	for (unsigned i = 0; i < count; i++)
		differences[i] = new[i] - base[i];
	trimmed = trim(differences, count);
	return (struct student_test){
		.shift = trimmed.mean,
		.error = sqrt(trimmed.squares / trimmed.kept / MAX(trimmed.kept - 1, 1)),
		.freedom = trimmed.kept - 1,
	};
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
