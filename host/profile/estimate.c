#include "host/profile/estimate.h"

#include <math.h>

#include "base/text.h"

#define Z_95 1.96 /* standard errors */

/* Recordings of tcg-instructions without a "stack_period" all had this one. */
#define FIRST_INSTRUCTIONS_PER_STACK 100000

static bool samples_only_stacks(unsigned traits)
{
	/* The last is tcg-instructions, in a recording that is older than TRAIT_EXACT_SELF. */
	return (traits & (TRAIT_MODELLED | TRAIT_EXACT_SELF)) ||
	       (traits & (TRAIT_REPEATABLE | TRAIT_HITS)) == TRAIT_REPEATABLE;
}

/* An instruction's count is that of all tasks together. */
static bool has_estimate(unsigned estimates, unsigned figures)
{
	if ((figures & ESTIMATE_INSTRUCTIONS) && (figures & ESTIMATE_CONTEXTS))
		figures |= ESTIMATE_STACKS;
	return estimates & figures;
}

unsigned estimate_narrow(unsigned estimates, unsigned figures)
{
	if (has_estimate(estimates, figures))
		return ESTIMATE_ALL;
	if (has_estimate(estimates, figures | ESTIMATE_INSTRUCTIONS))
		return estimates | ESTIMATE_INSTRUCTIONS;
	return estimates;
}

unsigned estimate_figures(unsigned traits, const struct profile_options *options)
{
	const struct selection *selection = &options->selection;
	unsigned estimates = ESTIMATE_STACKS | ESTIMATE_LINES | ESTIMATE_FIELDS | ESTIMATE_TIMES;
	unsigned filters = 0;

	if (!samples_only_stacks(traits))
		return 0;
	if (traits & TRAIT_MODELLED)
		estimates |= ESTIMATE_INSTRUCTIONS;
	if (!(traits & TRAIT_EXACT_SELF))
		estimates |= ESTIMATE_CONTEXTS;
	if (options->inlined)
		estimates |= ESTIMATE_SELF;
	if (selection->tasks || selection->vcpus || selection->contexts)
		filters |= ESTIMATE_CONTEXTS;
	if (selection->filter || selection->weight)
		filters |= ESTIMATE_FIELDS;
	if (selection->time)
		filters |= ESTIMATE_TIMES;
	return estimate_narrow(estimates, filters);
}

unsigned estimate_grouping(const struct grouping *grouping)
{
	return grouping ? grouping->figures : ESTIMATE_SELF;
}

bool estimate_is(const struct profile *profile, unsigned figures)
{
	return has_estimate(profile->estimates, figures);
}

char estimate_mark(const struct profile *profile, unsigned figures)
{
	return estimate_is(profile, figures) ? '~' : ' ';
}

uint64_t estimate_stack_period(const struct event_facts *event)
{
	if (event->stack_period)
		return event->stack_period;
	if (strcmp(event->used, "tcg-instructions") == 0)
		return FIRST_INSTRUCTIONS_PER_STACK;
	return event->period ?: 1;
}

/*
 * The number of sampled stacks in a weight follows a Poisson distribution. The number of samples is
 * no guide to it, since every function gets a sample whether it has a stack or not.
 */
double estimate_error(double weight, uint64_t stack_period)
{
	double period = (double)stack_period;

	return Z_95 * sqrt(MAX(weight, period) * period);
}

double estimate_profile_error(const struct profile *profile, uint64_t weight, uint64_t counted)
{
	return estimate_error((double)(weight - MIN(weight, counted)), profile->stack_period);
}

uint64_t estimate_counted(const struct profile *profile, uint64_t self)
{
	return estimate_is(profile, ESTIMATE_SELF) ? 0 : self;
}

struct estimate_interval estimate_share(const struct profile *profile, uint64_t weight,
					uint64_t counted, uint64_t whole)
{
	double share = text_percent(weight, whole);
	double error = 100 * estimate_profile_error(profile, weight, counted) / (double)whole;

	/* The totals of namesakes that call each other can add up to more than the whole. */
	return (struct estimate_interval){ MAX(share - error, text_percent(counted, whole)),
					   MIN(share + error, MAX(share, 100)) };
}

/* Wilson's interval, which has a width at a share of 0 too. */
struct estimate_interval estimate_sampled_share(uint64_t weight, struct tally whole)
{
	double share = MIN(text_percent(weight, whole.weight) / 100, 1);
	double pull = Z_95 * Z_95 / (double)whole.samples;
	double middle = (share + pull / 2) / (1 + pull);
	double error = sqrt(pull * share * (1 - share) + pull * pull / 4) / (1 + pull);

	return (struct estimate_interval){ 100 * MAX(middle - error, 0),
					   100 * MIN(middle + error, 1) };
}

/* Without TRAIT_EXACT_SELF, code that falls through a label is counted for the function before. */
static const char *describe_counted(const struct profile *profile)
{
	if (estimate_is(profile, ESTIMATE_MODULES))
		return "Nothing in this selection is exact";
	if (estimate_is(profile, ESTIMATE_SELF))
		return "Inlined frames make self cost an estimate";
	if (estimate_is(profile, ESTIMATE_LATE_NAMES))
		return "Self cost is exact, but sampled in user code that was named after the run";
	if (!(profile->traits & TRAIT_EXACT_SELF))
		return "Self cost is counted by function";
	if (estimate_is(profile, ESTIMATE_INSTRUCTIONS))
		return "Self cost is exact";
	return "Self cost is exact, also by instruction";
}

void estimate_describe(GString *out, const struct profile *profile)
{
	if (!profile->estimates)
		return;
	g_string_append_printf(out, "%s · estimates (~), from a stack every %s: ",
			       describe_counted(profile), text_count(profile->stack_period).text);
	if (estimate_is(profile, ESTIMATE_MODULES))
		g_string_append(out, "all shares\n");
	else
		g_string_append_printf(
			out, "totals, call paths, lines%s\n",
			estimate_is(profile, ESTIMATE_CONTEXTS) ? ", tasks, contexts" : "");
}

void estimate_list(json_object *object, unsigned estimates)
{
	static const char *const names[] = { "self",   "modules", "contexts",
					     "stacks", "lines",	  "instructions",
					     "fields", "times",	  "late_names" };
	json_object *list = estimates ? json_add_array(object, "estimates") : NULL;

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		if (estimates >> i & 1)
			json_append_string(list, names[i]);
}
