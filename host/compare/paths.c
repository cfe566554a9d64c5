#include "host/compare/paths.h"

#include <math.h>

#include "host/profile/estimate.h"

/* A path stands out once the added cost is this many standard errors of the stacks. */
#define STANDARD_ERRORS 3

/* The period falls in large steps, so that later comparisons can use the base's run again. */
#define PERIOD_STEP 10
#define MAX_STACKS 100000

uint32_t paths_find(const struct runs *runs, const struct profile_function *function)
{
	const struct calltree *tree = &runs->names->tree;
	uint32_t best = 0;
	double most = 0;

	for (uint32_t index = 1; index < tree->nodes->len; index++) {
		double gain = calltree_node(tree, index)->function == function ?
				      runs_path_cost(runs, SIDE_NEW, index) -
					      runs_path_cost(runs, SIDE_BASE, index) :
				      0;

		if (gain > most) {
			most = gain;
			best = index;
		}
	}
	return best;
}

/* @period is that of one run that has as many stacks as all of a side together. */
static bool has_enough_stacks(const struct change *own, double period)
{
	return own->added >= STANDARD_ERRORS * sqrt(period * (2 * own->base + own->added));
}

bool paths_lack_stacks(const struct runs *runs, const struct verdict *verdict)
{
	const struct function_change *first = verdict_first_regression(verdict);
	unsigned count = MIN(runs_count(runs, SIDE_BASE), runs_count(runs, SIDE_NEW));

	return first && runs->has_stacks && (runs->traits & TRAIT_EXACT_SELF) &&
	       !has_enough_stacks(&first->own, (double)estimate_stack_period(runs->event) / count);
}

uint64_t paths_shorter_period(const struct runs *runs, const struct verdict *verdict)
{
	const uint64_t used = estimate_stack_period(runs->event);
	/* A run also records what the filters leave out. */
	const double whole = verdict->total.change.base + (double)runs->passed_over;
	uint64_t period = used;

	if (!verdict->lacks_stacks || !(runs->traits & TRAIT_MODELLED))
		return 0;
	while (period >= PERIOD_STEP &&
	       !has_enough_stacks(&verdict_first_regression(verdict)->own, (double)period) &&
	       whole * PERIOD_STEP / (double)period <= MAX_STACKS)
		period /= PERIOD_STEP;
	return period * runs_count(runs, SIDE_NEW) < used ? period : 0;
}

void paths_replace(struct runs *runs, struct verdict *verdict, struct runs *denser)
{
	for (guint i = 0; i < verdict->functions->len; i++) {
		struct function_change *row =
			&g_array_index(verdict->functions, struct function_change, i);

		if (row->finding == FINDING_REGRESSION) {
			uint32_t node = paths_find(denser, runs_function(denser, row->function));

			row->path = runs_copy_path(runs, &denser->names->tree, node) ?: row->path;
		}
	}
	verdict->lacks_stacks = paths_lack_stacks(denser, verdict);
}
