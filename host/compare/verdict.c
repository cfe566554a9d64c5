#include "host/compare/verdict.h"

#include <math.h>

#include "base/median.h"
#include "base/sorted.h"
#include "host/compare/allowance.h"
#include "host/compare/moves.h"
#include "host/compare/names.h"
#include "host/compare/paths.h"
#include "host/profile/estimate.h"

/* The first three share a 5% chance of a false alarm. The last is that of a false pass. */
#define ALPHA_TOTAL 0.014
#define ALPHA_ELAPSED 0.006
#define ALPHA_FUNCTIONS 0.03
#define ALPHA_PASS 0.05

#define ALPHA_SUSPECT 0.05

/* Where counts repeat, few functions vary by enough to be tested at all. This is for each. */
#define ALPHA_COUNTED_FUNCTION 0.002

/* What a function must add to regress, and to prevent a pass, as parts of the total's threshold. */
#define LEAST_ADDED 0.1
#define LEAST_SUSPECT 0.5

/* Shares of the total: of a function that is listed, and of one that gauges the machine's speed. */
#define LEAST_LISTED 1e-4
#define LEAST_GAUGE 0.02
#define MIN_GAUGES 3

/* Added CPU time explains up to so many times as much elapsed time. */
#define CPU_EXPLAINS 1.5

/* A run that lies this many thresholds above the rest of its side is reported as an outlier. */
#define WILD 10

struct judge {
	const struct runs *runs;
	struct verdict *verdict;
	unsigned looks;
	double pass_alpha;
	struct change_test *test;
	struct allowance allowance;
	double *slowness; /* for each run; NULL if too few functions show it */
	double pooled_total;
	const GArray *moves; /* of struct move */
};

/* @offset is that of a member of struct cost. Returns their sum. */
static double gather(const struct judge *judge, uint32_t id, size_t offset)
{
	double sum = 0;

	for (unsigned i = 0; i < judge->test->count; i++) {
		struct cost cost = change_test_cost(judge->test, i, id);

		sum += judge->test->values[i] = G_STRUCT_MEMBER(double, &cost, offset);
	}
	return sum;
}

#define GATHER(judge, id, member) gather(judge, id, offsetof(struct cost, member))

/*
 * Gathers a function's own cost together with the cost that moved into it, wherever each run had
 * that. Returns how much moved.
 */
static double gather_with_moves(const struct judge *judge, uint32_t id)
{
	struct change_test *test = judge->test;
	double moved = 0;

	GATHER(judge, id, own);
	for (guint m = 0; m < judge->moves->len; m++) {
		const struct move *move = &g_array_index(judge->moves, struct move, m);

		if (move->to != id)
			continue;
		for (unsigned i = 0; i < test->count; i++)
			test->values[i] += move->share *
					   (change_test_cost(test, i, move->from).own - move->left);
		moved += move->cost;
	}
	return moved;
}

/* Measures the change in the gathered costs. @error widens its interval. */
static struct change measure(const struct judge *judge, double error)
{
	return change_measure(judge->test, judge->runs->sample_weight, judge->allowance.own,
			      judge->allowance.own_of_total * judge->verdict->total.change.base +
				      error);
}

/* A noisy host slows all of a run alike. The median over the large functions shows by how much. */
static double *gauge_slowness(const struct judge *judge)
{
	const size_t room = (size_t)(1 / LEAST_GAUGE) + 1;
	const unsigned count = judge->test->count;
	g_autofree double *ratios = g_new(double, room *count);
	g_autofree double *slowness = g_new(double, count);
	size_t gauges = 0;

	for (uint32_t id = 1; id <= judge->runs->names->functions->len && gauges < room; id++) {
		double sum = GATHER(judge, id, own);

		if (sum <= LEAST_GAUGE * judge->pooled_total)
			continue;
		for (unsigned i = 0; i < count; i++)
			ratios[i * room + gauges] = judge->test->values[i] * count / sum;
		gauges++;
	}
	for (unsigned i = 0; i < count; i++)
		if (gauges < MIN_GAUGES ||
		    (slowness[i] = median_of(ratios + i * room, gauges)) <= 0)
			return NULL;
	return g_steal_pointer(&slowness);
}

/* The least added cost that is a finding, for a function whose change is @own. */
static double least_added(const struct judge *judge, const struct change *own)
{
	return judge->verdict->threshold *
	       MAX(own->whole, LEAST_ADDED * judge->verdict->total.change.base);
}

static bool is_large(const struct judge *judge, const struct change *own)
{
	return own->added >=
	       LEAST_SUSPECT * judge->verdict->threshold * judge->verdict->total.change.base;
}

/* @own is what measure() returned last. @alpha is this test's chance of a false alarm. */
static enum finding judge_change(const struct judge *judge, const struct change *own, double alpha)
{
	double least = least_added(judge, own);

	if (own->high < 0 && -own->added >= least)
		return FINDING_IMPROVEMENT;
	if (own->added < least)
		return FINDING_NONE;
	if (change_bounds(judge->test, alpha).low > 0)
		return FINDING_REGRESSION;
	return change_bounds(judge->test, ALPHA_SUSPECT).low > 0 &&
			       (judge->runs->repeat || is_large(judge, own)) ?
		       FINDING_SUSPECT :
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
	double alpha = judge->runs->repeat ?
			       ALPHA_COUNTED_FUNCTION :
			       ALPHA_FUNCTIONS * share / judge->looks / (judge->slowness ? 2 : 1);
	struct change steady;
	enum finding finding;

	row->own = measure(judge, 0);
	row->finding = judge_change(judge, &row->own, alpha);
	if (!judge->slowness || row->finding == FINDING_REGRESSION ||
	    row->own.high < least_added(judge, &row->own))
		return;
	for (unsigned i = 0; i < judge->test->count; i++)
		judge->test->values[i] /= judge->slowness[i];
	steady = measure(judge, 0);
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

static bool works_more(const struct judge *judge, uint32_t id)
{
	struct allowance allowance = allowance_for_work(judge->runs);
	struct change work;

	GATHER(judge, id, work);
	work = change_measure(judge->test, 1, allowance.own,
			      allowance.own_of_total * runs_base_work(judge->runs));
	return work.low > 0 && change_relative(&work) >= judge->verdict->threshold / 2;
}

/*
 * In the model, as on a CPU, a stall is charged to whichever instruction happens to wait. So a gain
 * needs two of three signs: the function runs more instructions, the total has gained too, and the
 * gain is large.
 */
static bool is_only_shifted(const struct judge *judge, const struct function_change *row)
{
	const struct sum_change *total = &judge->verdict->total;
	bool is_in_total = total->change.added >= row->own.added / 2;

	if (!(judge->runs->traits & TRAIT_REPEATABLE) || judge->runs->percentile ||
	    total->regressed)
		return false;
	if (works_more(judge, row->function->id))
		return !is_in_total && !is_large(judge, &row->own);
	return !is_in_total || !is_large(judge, &row->own) || total->change.low <= 0;
}

/* An optimization often does a little more in one place, to do much less in another. */
static bool is_price_of_saving(const struct judge *judge, const struct function_change *row)
{
	const struct change *total = &judge->verdict->total.change;

	return !judge->runs->percentile && total->high < 0 && -total->added >= 2 * row->own.added;
}

/* In how many runs of @side the gathered value is above zero. */
static unsigned count_runs_with(const struct change_test *test, enum side side)
{
	unsigned end = side == SIDE_BASE ? test->base_count : test->count, count = 0;

	for (unsigned i = side == SIDE_BASE ? 0 : test->base_count; i < end; i++)
		count += test->values[i] > 0;
	return count;
}

/* To have no sample says nothing, unless every instruction was counted. */
static bool is_missing_on(const struct judge *judge, enum side side,
			  const struct profile_function *function)
{
	const struct runs *runs = judge->runs;

	GATHER(judge, function->id, inclusive);
	if (count_runs_with(judge->test, side))
		return false;
	if (names_cover(runs, side, function) && !names_have(runs, side, function))
		return true;
	GATHER(judge, function->id, own);
	return (runs->traits & TRAIT_EXACT_SELF) && runs->counts_all_code &&
	       count_runs_with(judge->test, !side) == runs_count(runs, !side);
}

/* What a function's callees cost is an estimate, even in runs that agree on it. */
static struct change measure_inclusive(const struct judge *judge, uint32_t id)
{
	const struct runs *runs = judge->runs;
	double callees = -GATHER(judge, id, own), error;

	callees += GATHER(judge, id, inclusive);
	error = estimate_error(2 * callees / judge->test->count,
			       estimate_stack_period(runs->event));
	return measure(judge, runs->estimates ? error : 0);
}

static void add_function(const struct judge *judge, const struct profile_function *function)
{
	struct function_change row = { .function = function };
	double share;

	if (GATHER(judge, function->id, inclusive) <=
	    MIN(LEAST_LISTED, LEAST_ADDED * judge->verdict->threshold / 4) * judge->pooled_total)
		return;
	row.inclusive = measure_inclusive(judge, function->id);
	row.appeared = is_missing_on(judge, SIDE_BASE, function);
	row.vanished = is_missing_on(judge, SIDE_NEW, function);
	share = GATHER(judge, function->id, own) / judge->pooled_total;
	judge_function(judge, &row, share);
	discount_moves(judge, &row, share);
	if (is_growth(row.finding) &&
	    (is_price_of_saving(judge, &row) || is_only_shifted(judge, &row)))
		row.finding = row.finding == FINDING_REGRESSION ? FINDING_MOVED : FINDING_NONE;
	/* Less work on one side makes every function look changed. */
	if (judge->verdict->work.is_unequal)
		row.finding = FINDING_NONE;
	if (row.finding == FINDING_REGRESSION)
		row.path = paths_find(judge->runs, function);
	g_array_append_val(judge->verdict->functions, row);
}

/* @offset is that of a member of struct run_costs. */
static struct sum_change judge_sum(const struct judge *judge, size_t offset, double least_whole,
				   double alpha)
{
	struct change_test *test = judge->test;
	struct sum_change sum = { .wild = 0 };
	struct change_bounds pass;
	double least, low;

	for (unsigned i = 0; i < test->count; i++)
		test->values[i] = G_STRUCT_MEMBER(const double, change_test_run(test, i), offset);
	sum.change = change_measure(test, least_whole, judge->allowance.total, 0);
	least = judge->verdict->threshold * sum.change.whole;
	low = change_bounds(test, alpha / judge->looks).low;
	sum.detectable = (sum.change.added - low) / sum.change.whole;
	sum.regressed = low > 0 && sum.change.added >= least;
	pass = change_bounds(test, judge->pass_alpha);
	sum.is_under = isfinite(low) && pass.high < least;
	sum.is_settled = sum.is_under || pass.is_settled;
	for (unsigned i = test->base_count; judge->runs->repeat && i < test->count; i++)
		sum.wild += test->values[i] > sum.change.base + sum.change.added + WILD * least;
	return sum;
}

/* Whether the elapsed time has grown by more than the added CPU time explains. */
static bool waits_longer(const struct verdict *verdict, double per_second)
{
	const struct change *total = &verdict->total.change, *elapsed = &verdict->elapsed.change;
	double cpu_ns = per_second > 0 ? total->added / per_second * 1e9 :
					 change_relative(total) * elapsed->base;

	return elapsed->low > 0 && change_relative(elapsed) >= verdict->threshold &&
	       elapsed->added > CPU_EXPLAINS * cpu_ns;
}

static void judge_sums(struct judge *judge)
{
	const struct runs *runs = judge->runs;
	struct verdict *verdict = judge->verdict;
	struct sum_change elapsed;

	for (unsigned i = 0; i < judge->test->count; i++)
		judge->pooled_total += change_test_run(judge->test, i)->total;
	verdict->total = judge_sum(judge, offsetof(struct run_costs, total), runs->sample_weight,
				   ALPHA_TOTAL);
	elapsed = judge_sum(judge, offsetof(struct run_costs, elapsed_ns), 1, ALPHA_ELAPSED);
	/* Some events, such as cache misses, are no measure of work. */
	if ((runs->has_elapsed || runs->lasted_a_set_time) &&
	    (runs->counts_all_code || (runs->traits & TRAIT_EXACT_SELF)))
		verdict->work = work_judge(judge->test,
					   runs->has_elapsed ? change_relative(&elapsed.change) : 0,
					   verdict->threshold);
	verdict->total.regressed &= !verdict->work.is_unequal;
	elapsed.regressed &= !verdict->work.is_unequal;
	verdict->elapsed = runs_judge_elapsed(runs) ?
				   elapsed :
				   (struct sum_change){ .is_under = true, .is_settled = true };
	verdict->waits_longer = waits_longer(verdict, runs->weight_per_second);
}

static int compare_added(const void *left, const void *right)
{
	const struct function_change *a = left, *b = right;

	return COMPARE(b->own.added, a->own.added) ?: strcmp(a->function->name, b->function->name);
}

/* The first row with @finding, or else the number of rows. Those that gained the most are first. */
static guint first_with(const struct verdict *verdict, enum finding finding)
{
	guint i = 0;

	while (i < verdict->functions->len && verdict_function(verdict, i)->finding != finding)
		i++;
	return i;
}

static void conclude(struct verdict *verdict, bool repeat)
{
	guint suspect = first_with(verdict, FINDING_SUSPECT);
	guint regression = first_with(verdict, FINDING_REGRESSION);
	bool has_suspect = suspect < verdict->functions->len;

	verdict->kind = VERDICT_INCONCLUSIVE;
	verdict->is_settled = true;
	if (verdict->work.is_unequal)
		verdict->is_settled = verdict->work.is_settled;
	else if (verdict->total.regressed || verdict->elapsed.regressed ||
		 regression < verdict->functions->len)
		verdict->kind = VERDICT_REGRESSION;
	else if (verdict->total.is_under && verdict->elapsed.is_under && !has_suspect)
		verdict->kind = VERDICT_PASS;
	else
		verdict->is_settled =
			verdict->total.is_settled && verdict->elapsed.is_settled && !has_suspect;
	/* The ticks during a longer wait can be a regression before the wait itself is one. */
	verdict->waits_longer &= verdict->kind == VERDICT_REGRESSION;
	/* With counts, one more pair of runs is mostly enough to name the right one. */
	if (repeat && verdict->kind == VERDICT_REGRESSION && !verdict->waits_longer)
		verdict->is_settled = regression <= suspect;
}

struct verdict *verdict_reach(const struct runs *runs, double threshold, unsigned looks,
			      bool is_last)
{
	OWNED(change_test) test = change_test_new(runs);
	g_autoptr(GArray) moves = moves_find(runs);
	struct verdict *verdict = g_new0(struct verdict, 1);
	struct judge judge = { runs, verdict, looks, .test = test, .moves = moves };
	g_autofree double *slowness = NULL;

	/* The last look gets half of the chance, so its test agrees with the printed interval. */
	judge.pass_alpha = looks == 1 ? ALPHA_PASS : ALPHA_PASS / 2 / (is_last ? 1 : looks - 1);
	judge.allowance = allowance_for_cost(runs);
	verdict->threshold = threshold;
	verdict->functions = g_array_new(false, false, sizeof(struct function_change));
	judge_sums(&judge);
	judge.slowness = slowness = runs->repeat ? NULL : gauge_slowness(&judge);
	for (guint i = 0; i < runs->names->functions->len; i++)
		add_function(&judge, runs->names->functions->pdata[i]);
	g_array_sort(verdict->functions, compare_added);
	conclude(verdict, runs->repeat);
	verdict->lacks_stacks = paths_lack_stacks(runs, verdict);
	return verdict;
}

const struct function_change *verdict_first_regression(const struct verdict *verdict)
{
	guint first = first_with(verdict, FINDING_REGRESSION);

	return first < verdict->functions->len ? verdict_function(verdict, first) : NULL;
}

void verdict_explain_wait(struct verdict *verdict, struct runs *waits)
{
	verdict->waits = waits;
	waits_explain(waits, verdict->elapsed.change.added, &verdict->wait);
}

void verdict_free(struct verdict *verdict)
{
	if (!verdict)
		return;
	g_array_unref(verdict->functions);
	runs_free(verdict->waits);
	transfers_clear(&verdict->transfers);
	g_free(verdict);
}

const char *verdict_name(enum verdict_kind kind)
{
	static const char *const names[] = { "pass", "regression", "inconclusive" };

	return names[kind];
}
