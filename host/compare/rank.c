#include "host/compare/rank.h"

#include <math.h>

#include "base/median.h"

/* Past this many pairs the exact distribution loses precision, and the normal one is close. */
#define MAX_EXACT_PAIRS 2500

struct rank_test {
	unsigned base_count, new_count;
	size_t pairs;
	double *tail;	     /* by u: the chance that at most u of the pairs go one way */
	double *differences; /* sorted */
};

/* The counts are the coefficients of a Gaussian binomial, which is built a factor at a time. */
static void count_orders(struct rank_test *test)
{
	double *ways = test->tail, sum = 0;

	ways[0] = 1;
	for (size_t i = 1; i <= test->base_count; i++) {
		for (size_t u = test->pairs; u >= test->new_count + i; u--)
			ways[u] -= ways[u - test->new_count - i];
		for (size_t u = i; u <= test->pairs; u++)
			ways[u] += ways[u - i];
	}
	/* Rounding builds up towards the far end, which mirrors the near one. */
	for (size_t u = 0; u <= test->pairs / 2; u++)
		ways[test->pairs - u] = ways[u];
	for (size_t u = 0; u <= test->pairs; u++)
		ways[u] = sum += ways[u];
	for (size_t u = 0; u <= test->pairs; u++)
		ways[u] /= sum;
}

struct rank_test *rank_test_new(unsigned base_count, unsigned new_count)
{
	size_t pairs = (size_t)base_count * new_count;
	double deviation = sqrt((double)pairs * (base_count + new_count + 1) / 12);
	struct rank_test *test = g_new(struct rank_test, 1);

	*test = (struct rank_test){ base_count, new_count, pairs, g_new0(double, pairs + 1),
				    g_new0(double, pairs) };
	if (pairs <= MAX_EXACT_PAIRS)
		count_orders(test);
	for (size_t u = 0; pairs > MAX_EXACT_PAIRS && u <= pairs; u++)
		test->tail[u] =
			erfc(((double)pairs / 2 - (double)u - 0.5) / deviation / M_SQRT2) / 2;
	return test;
}

void rank_test_free(struct rank_test *test)
{
	if (!test)
		return;
	g_free(test->tail);
	g_free(test->differences);
	g_free(test);
}

void rank_test_load(struct rank_test *test, const double *base, const double *new)
{
	for (size_t i = 0; i < test->pairs; i++)
		test->differences[i] = new[i / test->base_count] - base[i % test->base_count];
	median_sort(test->differences, test->pairs);
}

double rank_test_shift(const struct rank_test *test)
{
	return median_of_sorted(test->differences, test->pairs);
}

/* How many differences may lie beyond a bound, plus one; 0 if even none is too likely. */
static size_t depth_of(const struct rank_test *test, double alpha)
{
	size_t depth = 0;

	while (depth < test->pairs && test->tail[depth] <= alpha)
		depth++;
	return depth;
}

double rank_test_low(const struct rank_test *test, double alpha)
{
	size_t depth = depth_of(test, alpha);

	return depth ? test->differences[depth - 1] : -INFINITY;
}

double rank_test_high(const struct rank_test *test, double alpha)
{
	size_t depth = depth_of(test, alpha);

	return depth ? test->differences[test->pairs - depth] : INFINITY;
}
