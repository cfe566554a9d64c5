#include "host/compare/work.h"

#include <math.h>

#include "base/sorted.h"
#include "host/compare/allowance.h"

#define ALPHA_SETTLED 0.002

/*
 * A gauge is a function whose cost shows how much work was done. These are the share of all work
 * that it must have, and the most weight that one may carry.
 */
#define LEAST_GAUGE 0.002
#define HEAVIEST_GAUGE 0.05
#define LEAST_GAUGE_SAMPLES 5

/* The share from which the command's own code is a gauge by itself. */
#define LEAST_USER 0.01

/* Of the gauges, the part that must then have moved with it. The rest may be a fixed set-up. */
#define LEAST_FOLLOWERS 0.2

/*
 * If the work is fixed, the elapsed time changes by at least this part of the change in cost. A run
 * of a set time may last a little longer, as its last operation runs over.
 */
#define FOLLOWING 0.25
#define LONGEST_OVERRUN 1 /* as a part of the work that is missing */

struct gauge {
	uint32_t id;
	double base, weight;
	double ratio; /* in one run */
};

static GArray *find_gauges(const struct change_test *test, double all)
{
	double least = MAX(LEAST_GAUGE * all, LEAST_GAUGE_SAMPLES * test->runs->sample_weight);
	GArray *gauges = g_array_new(false, false, sizeof(struct gauge));

	for (uint32_t id = 1; id <= test->runs->names->functions->len; id++) {
		struct gauge gauge = { id, .base = runs_mean_cost(test->runs, SIDE_BASE, id).work };

		gauge.weight = MIN(gauge.base, HEAVIEST_GAUGE * all);
		if (gauge.base >= least)
			g_array_append_val(gauges, gauge);
	}
	return gauges;
}

static int compare_ratios(const void *left, const void *right)
{
	const struct gauge *a = left, *b = right;

	return COMPARE(a->ratio, b->ratio);
}

/* The ratio to the base, below which @part of the gauges' weight lies. */
static double ratio_at(const struct change_test *test, unsigned run, GArray *gauges, double part)
{
	struct gauge *gauge = (struct gauge *)gauges->data;
	double below = 0;

	for (guint i = 0; i < gauges->len; i++) {
		gauge[i].ratio = change_test_cost(test, run, gauge[i].id).work / gauge[i].base;
		below += part * gauge[i].weight;
	}
	g_array_sort(gauges, compare_ratios);
	for (guint left = gauges->len - 1; left && (below -= gauge->weight) > 0; left--)
		gauge++;
	return gauge->ratio;
}

static void gather_users_work(struct change_test *test)
{
	const GPtrArray *functions = test->runs->names->functions;

	for (unsigned run = 0; run < test->count; run++) {
		test->values[run] = 0;
		for (guint i = 0; i < functions->len; i++) {
			const struct profile_function *function = functions->pdata[i];

			if (function->kind == FUNCTION_USER)
				test->values[run] += change_test_cost(test, run, function->id).work;
		}
	}
}

static bool differs(const struct change *change, double threshold)
{
	return (change->low > 0 || change->high < 0) &&
	       fabs(change_relative(change)) >= threshold / 2;
}

/* A patch changes a few functions. Fewer operations change many, and the command's own code. */
struct work work_judge(struct change_test *test, double elapsed, double threshold)
{
	double all = runs_base_work(test->runs), allowance = allowance_for_work(test->runs).total;
	g_autoptr(GArray) gauges = find_gauges(test, all);
	struct change user, usual;
	struct change_bounds sure;
	struct work work = { 0 };
	double part = 0.5;

	gather_users_work(test);
	user = change_measure(test, 1, allowance, 0);
	if (user.base >= LEAST_USER * all) {
		if (!differs(&user, threshold))
			return work;
		part = user.added < 0 ? LEAST_FOLLOWERS : 1 - LEAST_FOLLOWERS;
	}
	if (!gauges->len)
		return work;
	for (unsigned run = 0; run < test->count; run++)
		test->values[run] = ratio_at(test, run, gauges, part);
	usual = change_measure(test, DBL_MIN, allowance, 0);
	work.change = change_relative(&usual);
	work.is_unequal = differs(&usual, threshold) && elapsed / work.change < FOLLOWING &&
			  elapsed / work.change > -LONGEST_OVERRUN;
	sure = change_bounds(test, ALPHA_SETTLED);
	work.is_settled = work.is_unequal && (sure.low > 0 || sure.high < 0);
	return work;
}
