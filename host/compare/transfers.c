#include "host/compare/transfers.h"

#include <math.h>

#include "base/sorted.h"
#include "base/text.h"
#include "host/compare/same_code.h"
#include "host/compare/verdict.h"
#include "host/event/names.h"
#include "host/profile/data.h"
#include "host/profile/sharing.h"

#define LEAST_PART_OF_CHANGE 0.25 /* that transfers must make up, to explain it */
#define LEAST_PART_OF_MEMBERS 0.1 /* of the change in transfers, for a member to be named */
#define SIGMAS 3

/* A member in all lines that have it. The costs are for all runs of a side. */
struct member_sum {
	const char *name;
	struct transfer_cost costs[SIDE_COUNT];
	const struct line_member *dearest[SIDE_COUNT];
	double gain; /* in one run, in the direction of the change */
};

static bool counts_transfers(const struct runs *runs)
{
	return g_str_has_prefix(runs->event->used, DATA_TRANSFERS_EVENT);
}

/* The first regression, or in a pass the largest improvement; else NULL. */
static const struct function_change *leading_change(const struct verdict *verdict)
{
	const struct function_change *leading = verdict_first_regression(verdict);

	for (guint i = verdict->functions->len; verdict->kind == VERDICT_PASS && !leading && i--;)
		if (verdict_function(verdict, i)->finding == FINDING_IMPROVEMENT)
			leading = verdict_function(verdict, i);
	return leading;
}

/* What is to be explained, in the unit of the event; 0 if there is nothing. */
static double change_of(const struct verdict *verdict)
{
	const struct change *total = &verdict->total.change;
	const struct function_change *leading = leading_change(verdict);

	if (verdict->total.regressed || (verdict->kind == VERDICT_PASS && total->high < 0 &&
					 change_relative(total) < -verdict->threshold))
		return total->added;
	return leading ? leading->own.added : 0;
}

bool transfers_may_explain(const struct runs *runs, const struct verdict *verdict)
{
	return runs->facts[SIDE_BASE]->vcpus > 1 && runs->facts[SIDE_NEW]->vcpus > 1 &&
	       (counts_transfers(runs) ||
		g_str_has_prefix(runs->event->used, MODELLED_PREFIX "cycles")) &&
	       !verdict->work.is_unequal && change_of(verdict) != 0;
}

static struct sharing_summary *summarize(const struct runs *runs, enum side side, GError **error)
{
	g_autoptr(GPtrArray) recordings =
		g_ptr_array_new_with_free_func((GDestroyNotify)recording_free);

	for (guint i = 0; i < runs->paths[side]->len; i++) {
		struct recording *recording = recording_open(runs->paths[side]->pdata[i], error);

		if (!recording)
			return NULL;
		g_ptr_array_add(recordings, recording);
	}
	return sharing_collect(recordings, &runs->options.selection, error);
}

static void add_members(struct row_table *sums, GStringChunk *names,
			const struct sharing_summary *summary, enum side side)
{
	for (guint i = 0; i < summary->lines->rows->len; i++) {
		const struct shared_line *line = summary->lines->rows->pdata[i];

		for (guint j = 0; j < line->members->len; j++) {
			const struct line_member *member = line->members->pdata[j];
			g_autofree char *key = line_member_key(member);
			const char *name = g_string_chunk_insert_const(names, key);
			struct member_sum *sum = row_table_get(sums, &name);

			transfer_cost_add(&sum->costs[side], &member->cost);
			if (!sum->dearest[side] ||
			    member->cost.cycles > sum->dearest[side]->cost.cycles)
				sum->dearest[side] = member;
		}
	}
}

/* By how many cycles a run on the side @dearer waits longer, if chance cannot have made that. */
static double gain_of(const struct transfer_cost costs[SIDE_COUNT], const struct runs *runs,
		      enum side dearer)
{
	double gain = 0, variance = 0;

	for (enum side side = 0; side < SIDE_COUNT; side++) {
		double count = runs_count(runs, side);

		gain += (side == dearer ? 1 : -1) * (double)costs[side].cycles / count;
		variance += costs[side].variance / (count * count);
	}
	return gain > SIGMAS * sqrt(variance) ? gain : 0;
}

static int compare_gains(const void *left, const void *right)
{
	const struct member_sum *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(b->gain, a->gain);
}

static char *name_of(const struct line_member *member)
{
	return member->is_typed ? line_member_key(member) : g_strdup(member->name);
}

static struct member_change change_of_member(const struct member_sum *sum, const struct runs *runs,
					     enum side dearer)
{
	const struct line_member *rival = sum->dearest[dearer]->rival;
	const char *kind = transfer_cost_kind(&sum->costs[dearer]);

	return (struct member_change){
		name_of(sum->dearest[dearer]),
		rival && strcmp(kind, DATA_FALSE) == 0 ? name_of(rival) : NULL,
		kind,
		(double)sum->costs[SIDE_BASE].cycles / runs_count(runs, SIDE_BASE),
		dearer == SIDE_NEW ? sum->gain : -sum->gain,
	};
}

static void name_members(struct transfers_change *change, const struct row_table *sums,
			 const struct runs *runs, enum side dearer)
{
	for (guint i = 0; i < sums->rows->len; i++) {
		struct member_sum *sum = sums->rows->pdata[i];

		sum->gain = gain_of(sum->costs, runs, dearer);
	}
	g_ptr_array_sort(sums->rows, compare_gains);
	for (; change->count < MIN(sums->rows->len, TRANSFERS_MAX_MEMBERS); change->count++) {
		const struct member_sum *sum = sums->rows->pdata[change->count];

		if (!sum->gain || sum->gain < LEAST_PART_OF_MEMBERS * fabs(change->added_cycles))
			break;
		change->members[change->count] = change_of_member(sum, runs, dearer);
	}
}

static bool users_are_unchanged(struct same_code *same, const struct line_member *member)
{
	for (guint i = 0; i < member->users->rows->len; i++)
		if (!same_code_runs(
			    same,
			    ((const struct line_user *)member->users->rows->pdata[i])->function))
			return false;
	return true;
}

/* A new write beside a member gives false sharing too, so the code on both ends must be the same.
 */
static bool is_layout_alone(const struct runs *runs, const struct member_change *change,
			    const struct line_member *member)
{
	OWNED(same_code) same = NULL;

	if (!change->rival || change->base_cycles + MIN(change->added_cycles, 0) >=
				      LEAST_PART_OF_MEMBERS * fabs(change->added_cycles))
		return false;
	same = same_code_new(runs);
	return users_are_unchanged(same, member) && users_are_unchanged(same, member->rival);
}

bool transfers_explain(const struct runs *runs, struct verdict *verdict,
		       const struct runs *with_transfers, GError **error)
{
	OWNED(sharing_summary) base = summarize(with_transfers, SIDE_BASE, error);
	OWNED(sharing_summary) changed = base ? summarize(with_transfers, SIDE_NEW, error) : NULL;
	OWNED(row_table) sums = ROW_TABLE_NEW(struct member_sum, costs);
	g_autoptr(GStringChunk) names = g_string_chunk_new(4 * KIB);
	enum side dearer = change_of(verdict) > 0 ? SIDE_NEW : SIDE_BASE;
	struct transfers_change *change = &verdict->transfers;
	double gain;

	if (!changed)
		return false;
	gain = gain_of((struct transfer_cost[]){ base->cost, changed->cost }, with_transfers,
		       dearer);
	if (!gain ||
	    (!counts_transfers(runs) && gain < LEAST_PART_OF_CHANGE * fabs(change_of(verdict))))
		return true;
	change->base_cycles = (double)base->cost.cycles / runs_count(with_transfers, SIDE_BASE);
	change->added_cycles = dearer == SIDE_NEW ? gain : -gain;
	add_members(sums, names, base, SIDE_BASE);
	add_members(sums, names, changed, SIDE_NEW);
	name_members(change, sums, with_transfers, dearer);
	change->is_layout =
		change->count &&
		is_layout_alone(runs, change->members,
				((struct member_sum *)sums->rows->pdata[0])->dearest[dearer]);
	return true;
}

void transfers_clear(struct transfers_change *change)
{
	for (unsigned i = 0; i < change->count; i++) {
		g_free(change->members[i].name);
		g_free(change->members[i].rival);
	}
}

char *transfers_describe(const struct transfers_change *change)
{
	const struct member_change *first = change->members;
	bool grew = change->added_cycles > 0;

	if (!change->count)
		return NULL;
	if (change->is_layout)
		return g_strdup_printf(grew ? "layout alone puts %s and %s in one cache line" :
					      "layout alone moves %s and %s out of one cache line",
				       first->name, first->rival);
	return g_strdup_printf("cores wait %s for the cache line of %s", grew ? "longer" : "less",
			       first->name);
}

char *transfers_describe_member(const struct member_change *member)
{
	return g_strdup_printf(
		"%s: ~%s cycles, from ~%s; %s%s sharing%s%s", member->name,
		text_count((uint64_t)llround(MAX(member->base_cycles + member->added_cycles, 0)))
			.text,
		text_count((uint64_t)llround(member->base_cycles)).text,
		member->added_cycles < 0 ? "it was " : "", member->kind,
		member->rival ? " with " : "", member->rival ?: "");
}
