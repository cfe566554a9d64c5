#include "host/compare/work.h"

#include <math.h>

#include "host/compare/allowance.h"

#define ALPHA_SETTLED 0.002

/* Shares of all work: for a function to be a gauge of it, and the most that one counts for. */
#define LEAST_GAUGE 0.002
#define HEAVIEST_GAUGE 0.05
#define LEAST_GAUGE_SAMPLES 5

/* The share from which the command's own code is a gauge by itself. */
#define LEAST_USER 0.01

/*
 * With fixed work the elapsed time follows the cost, at least by this much. A set time is not kept
 * exactly, as the last operation runs over.
 */
#define FOLLOWING 0.25

struct gauge {
	uint32_t id;
	double base, weight;
	double ratio; /* in one run */
};

static double base_work(const struct change_test *test, uint32_t id)
{
	double sum = 0;

	for (unsigned run = 0; run < test->base_count; run++)
		sum += change_test_cost(test, run, id).work;
	return sum / test->base_count;
}

static GArray *find_gauges(const struct change_test *test, double all)
{
	double least = MAX(LEAST_GAUGE * all, LEAST_GAUGE_SAMPLES * test->runs->sample_weight);
	GArray *gauges = g_array_new(false, false, sizeof(struct gauge));

	for (uint32_t id = 1; id <= test->runs->names->functions->len; id++) {
		struct gauge gauge = { id, .base = base_work(test, id) };

		gauge.weight = MIN(gauge.base, HEAVIEST_GAUGE * all);
		if (gauge.base >= least)
			g_array_append_val(gauges, gauge);
	}
	return gauges;
}

static int compare_ratios(const void *left, const void *right)
{
	const struct gauge *a = left, *b = right;

	return (a->ratio > b->ratio) - (a->ratio < b->ratio);
}

/* A patch changes a few functions. Fewer operations change nearly all, and so the median. */
static double median_ratio(const struct change_test *test, unsigned run, GArray *gauges)
{
	struct gauge *gauge = (struct gauge *)gauges->data;
	double half = 0;

	for (guint i = 0; i < gauges->len; i++) {
		gauge[i].ratio = change_test_cost(test, run, gauge[i].id).work / gauge[i].base;
		half += gauge[i].weight / 2;
	}
	g_array_sort(gauges, compare_ratios);
	for (guint left = gauges->len - 1; left && (half -= gauge->weight) > 0; left--)
		gauge++;
	return gauge->ratio;
}

/* Gathers that of each run, if @kind is not NULL only in such functions. */
static void gather_work(struct change_test *test, const enum function_kind *kind)
{
	const GPtrArray *functions = test->runs->names->functions;

	for (unsigned run = 0; run < test->count; run++) {
		test->values[run] = 0;
		for (guint i = 0; i < functions->len; i++) {
			const struct profile_function *function = functions->pdata[i];

			if (!kind || function->kind == *kind)
				test->values[run] += change_test_cost(test, run, function->id).work;
		}
	}
}

static bool differs(const struct change *change, double threshold)
{
	return (change->low > 0 || change->high < 0) &&
	       fabs(change_relative(change)) >= threshold / 2;
}

struct work work_judge(struct change_test *test, const struct change *elapsed, double threshold)
{
	double allowance = allowance_for_work(test->runs).total;
	g_autoptr(GArray) gauges = NULL;
	struct change all, user, usual;
	struct work work = { 0 };

	gather_work(test, NULL);
	all = change_measure(test, 1, allowance, 0);
	gather_work(test, &(enum function_kind){ FUNCTION_USER });
	user = change_measure(test, 1, allowance, 0);
	gauges = find_gauges(test, all.base);
	if (!gauges->len || (user.base >= LEAST_USER * all.base && !differs(&user, threshold)))
		return work;
	for (unsigned run = 0; run < test->count; run++)
		test->values[run] = median_ratio(test, run, gauges);
	usual = change_measure(test, DBL_MIN, allowance, 0);
	work.change = change_relative(&usual);
	work.is_unequal =
		differs(&usual, threshold) &&
		(!elapsed || fabs(change_relative(elapsed)) < FOLLOWING * fabs(work.change));
	work.is_settled = work.is_unequal && (change_low(test, ALPHA_SETTLED) > 0 ||
					      change_high(test, ALPHA_SETTLED) < 0);
	return work;
}
