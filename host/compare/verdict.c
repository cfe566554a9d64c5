#include "host/compare/verdict.h"

#include <math.h>

#include "host/base/median.h"
#include "host/compare/moves.h"
#include "host/compare/rank.h"

/*
 * The chance of a false alarm, 5% in all, and that of a pass although the total is over the
 * threshold.
 */
#define ALPHA_TOTAL 0.02
#define ALPHA_FUNCTIONS 0.03
#define ALPHA_PASS 0.05

#define ALPHA_INTERVAL 0.025
#define ALPHA_SUSPECT 0.05

/*
 * In thresholds of the total: what a function must add to be a regression, and to hold up a pass.
 */
#define LEAST_ADDED 0.1
#define LEAST_SUSPECT 0.5

/* Shares of the total: of a function that is listed, and of one that gauges the machine's speed. */
#define LEAST_LISTED 1e-4
#define LEAST_GAUGE 0.02
#define MIN_GAUGES 3

#define EXACT_RUNS 2

struct judge {
	const struct runs *runs;
	struct verdict *verdict;
	unsigned looks;
	bool exact;
	struct rank_test *test;
	unsigned base_count, count;
	/* For each run, the base's first. */
	double *values;
	double *slowness; /* NULL if too few functions show it */
	double pooled_total;
	const GArray *moves; /* of struct move */
};

static const struct run_costs *run_at(const struct judge *judge, unsigned index)
{
	enum side side = index < judge->base_count ? SIDE_BASE : SIDE_NEW;

	return &g_array_index(judge->runs->costs[side], struct run_costs,
			      index - (side ? judge->base_count : 0));
}

static struct cost cost_in_run(const struct judge *judge, unsigned index, uint32_t id)
{
	const GArray *costs = run_at(judge, index)->functions;

	return id < costs->len ? g_array_index(costs, struct cost, id) : (struct cost){ 0 };
}

/* Returns their sum. */
static double gather(const struct judge *judge, uint32_t id, bool inclusive)
{
	double sum = 0;

	for (unsigned i = 0; i < judge->count; i++) {
		struct cost cost = cost_in_run(judge, i, id);

		sum += judge->values[i] = inclusive ? cost.inclusive : cost.own;
	}
	return sum;
}

/*
 * Gathers a function's own cost together with the cost that moved into it, wherever each run had
 * that. Returns how much moved.
 */
static double gather_with_moves(const struct judge *judge, uint32_t id)
{
	double moved = 0;

	gather(judge, id, false);
	for (guint m = 0; m < judge->moves->len; m++) {
		const struct move *move = &g_array_index(judge->moves, struct move, m);

		if (move->to != id)
			continue;
		for (unsigned i = 0; i < judge->count; i++)
			judge->values[i] +=
				move->share * (cost_in_run(judge, i, move->from).own - move->left);
		moved += move->cost;
	}
	return moved;
}

static bool has_enough_exact_runs(const struct judge *judge)
{
	return judge->base_count >= EXACT_RUNS && judge->count - judge->base_count >= EXACT_RUNS;
}

/* Of the gathered values, which it leaves loaded in the test. */
static struct change measure(const struct judge *judge)
{
	struct change change = { .base = median_of(judge->values, judge->base_count) };
	bool by_range = judge->exact && has_enough_exact_runs(judge);

	rank_test_load(judge->test, judge->values, judge->values + judge->base_count);
	change.added = rank_test_shift(judge->test);
	change.low = by_range ? rank_test_least(judge->test) :
				rank_test_low(judge->test, ALPHA_INTERVAL);
	change.high = by_range ? rank_test_greatest(judge->test) :
				 rank_test_high(judge->test, ALPHA_INTERVAL);
	change.whole = MAX(change.base, judge->runs->sample_weight);
	/* Two runs can differ by more than the median run costs, but no cost falls below nothing.
	 */
	change.added = MAX(change.added, -change.whole);
	change.low = isfinite(change.low) ? MAX(change.low, -change.whole) : change.low;
	change.high = MAX(change.high, -change.whole);
	return change;
}

/* A noisy host slows all of a run alike. The median over the large functions shows by how much. */
static double *gauge_slowness(const struct judge *judge)
{
	const size_t room = (size_t)(1 / LEAST_GAUGE) + 1;
	g_autofree double *ratios = g_new(double, room * judge->count);
	g_autofree double *slowness = g_new(double, judge->count);
	size_t gauges = 0;

	for (uint32_t id = 1; id <= judge->runs->names->functions->len && gauges < room; id++) {
		double sum = gather(judge, id, false);

		if (sum <= LEAST_GAUGE * judge->pooled_total)
			continue;
		for (unsigned i = 0; i < judge->count; i++)
			ratios[i * room + gauges] = judge->values[i] * judge->count / sum;
		gauges++;
	}
	for (unsigned i = 0; i < judge->count; i++)
		if (gauges < MIN_GAUGES ||
		    (slowness[i] = median_of(ratios + i * room, gauges)) <= 0)
			return NULL;
	return g_steal_pointer(&slowness);
}

/* What a function must add, if @own is its change. */
static double least_added(const struct judge *judge, const struct change *own)
{
	return judge->verdict->threshold *
	       MAX(own->whole, LEAST_ADDED * judge->verdict->total.base);
}

/* Of the change that measure() gave last. @alpha is what this one test may spend. */
static enum finding judge_change(const struct judge *judge, const struct change *own, double alpha)
{
	double scale = judge->verdict->threshold * judge->verdict->total.base;
	double least = least_added(judge, own), p = rank_test_p(judge->test);

	if (own->high < 0 && -own->added >= least)
		return FINDING_IMPROVEMENT;
	if (own->added < least)
		return FINDING_NONE;
	if (judge->exact)
		return own->low >= least ? FINDING_REGRESSION : FINDING_SUSPECT;
	if (p <= alpha)
		return FINDING_REGRESSION;
	return p <= ALPHA_SUSPECT && own->added >= LEAST_SUSPECT * scale ? FINDING_SUSPECT :
									   FINDING_NONE;
}

static bool is_growth(enum finding finding)
{
	return finding == FINDING_REGRESSION || finding == FINDING_SUSPECT;
}

/*
 * Judges the gathered values as they are, and then with the machine's speed taken out. The second
 * would also accuse a function whose neighbours all got faster, so it counts only where the first
 * cannot rule a regression out.
 * @share is of both sides together, so it says nothing of the change, and may weight the test.
 */
static void judge_function(const struct judge *judge, struct function_change *row, double share)
{
	double alpha = ALPHA_FUNCTIONS * share / judge->looks / (judge->slowness ? 2 : 1);
	struct change steady;
	enum finding finding;

	row->own = measure(judge);
	row->finding = judge_change(judge, &row->own, alpha);
	if (judge->exact || !judge->slowness || row->finding == FINDING_REGRESSION ||
	    row->own.high < least_added(judge, &row->own))
		return;
	for (unsigned i = 0; i < judge->count; i++)
		judge->values[i] /= judge->slowness[i];
	steady = measure(judge);
	finding = judge_change(judge, &steady, alpha);
	if (is_growth(finding)) {
		row->own = steady;
		row->finding = finding;
	}
}

/* A function that grew is judged again, with the cost that moved into it counted as its own. */
static void discount_moves(const struct judge *judge, struct function_change *row, double share)
{
	double least = least_added(judge, &row->own), moved;
	struct function_change joint = { 0 };

	if (row->own.added < least)
		return;
	moved = gather_with_moves(judge, row->function->id);
	/* The noise of a large neighbour must not hide a gain of which it explains little. */
	if (moved < row->own.added / 2 && row->own.added - moved >= least)
		return;
	judge_function(judge, &joint, share);
	if (!is_growth(joint.finding))
		row->finding = row->own.low > 0 ? FINDING_MOVED : FINDING_NONE;
	else if (row->finding == FINDING_REGRESSION)
		row->finding = joint.finding;
}

static bool are_zero(const double *values, unsigned count)
{
	while (count && values[count - 1] <= 0)
		count--;
	return !count;
}

static void add_function(const struct judge *judge, const struct profile_function *function)
{
	struct function_change row = { .function = function };
	double share;

	if (gather(judge, function->id, true) <=
	    MIN(LEAST_LISTED, LEAST_ADDED * judge->verdict->threshold / 4) * judge->pooled_total)
		return;
	row.inclusive = measure(judge);
	/* One that was sampled now and then on one side has only been missed on the other. */
	row.appeared = are_zero(judge->values, judge->base_count) && row.inclusive.low > 0;
	row.vanished =
		are_zero(judge->values + judge->base_count, judge->count - judge->base_count) &&
		row.inclusive.high < 0;
	share = gather(judge, function->id, false) / judge->pooled_total;
	judge_function(judge, &row, share);
	discount_moves(judge, &row, share);
	if (row.finding == FINDING_REGRESSION)
		row.path = moves_explain(judge->runs, function);
	g_array_append_val(judge->verdict->functions, row);
}

/* Returns whether it is known to be under the threshold. */
static bool judge_total(struct judge *judge)
{
	struct verdict *verdict = judge->verdict;
	struct change *total = &verdict->total;
	double least, low, high;

	for (unsigned i = 0; i < judge->count; i++)
		judge->pooled_total += judge->values[i] = run_at(judge, i)->total;
	*total = measure(judge);
	least = verdict->threshold * total->whole;
	low = judge->exact ? total->low : rank_test_low(judge->test, ALPHA_TOTAL / judge->looks);
	high = judge->exact ? total->high : rank_test_high(judge->test, ALPHA_PASS / judge->looks);
	verdict->detectable = (total->added - low) / total->whole;
	verdict->total_regressed = judge->exact ? low >= least : low > 0 && total->added >= least;
	return isfinite(low) && high < least;
}

static int compare_added(const void *left, const void *right)
{
	const struct function_change *a = left, *b = right;

	return (a->own.added < b->own.added) - (a->own.added > b->own.added) ?:
		       strcmp(a->function->name, b->function->name);
}

static bool has_finding(const struct verdict *verdict, enum finding finding)
{
	for (guint i = 0; i < verdict->functions->len; i++)
		if (verdict_function(verdict, i)->finding == finding)
			return true;
	return false;
}

struct verdict *verdict_reach(const struct runs *runs, double threshold, unsigned looks)
{
	unsigned base_count = runs_count(runs, SIDE_BASE),
		 count = base_count + runs_count(runs, SIDE_NEW);
	OWNED(rank_test) test = rank_test_new(base_count, count - base_count);
	g_autofree double *values = g_new0(double, count), *slowness = NULL;
	g_autoptr(GArray) moves = moves_find(runs);
	struct verdict *verdict = g_new0(struct verdict, 1);
	struct judge judge = {
		.runs = runs,
		.verdict = verdict,
		.looks = looks,
		.exact = runs->exact,
		.test = test,
		.base_count = base_count,
		.count = count,
		.values = values,
		.moves = moves,
	};
	bool is_under;

	verdict->threshold = threshold;
	verdict->functions = g_array_new(false, false, sizeof(struct function_change));
	is_under = judge_total(&judge);
	judge.slowness = slowness = gauge_slowness(&judge);
	for (guint i = 0; i < runs->names->functions->len; i++)
		add_function(&judge, runs->names->functions->pdata[i]);
	g_array_sort(verdict->functions, compare_added);
	if (verdict->total_regressed || has_finding(verdict, FINDING_REGRESSION))
		verdict->kind = VERDICT_REGRESSION;
	else
		verdict->kind = is_under && !has_finding(verdict, FINDING_SUSPECT) ?
					VERDICT_PASS :
					VERDICT_INCONCLUSIVE;
	return verdict;
}

void verdict_free(struct verdict *verdict)
{
	if (verdict)
		g_array_unref(verdict->functions);
	g_free(verdict);
}

const char *verdict_name(enum verdict_kind kind)
{
	static const char *const names[] = { "pass", "regression", "inconclusive" };

	return names[kind];
}
