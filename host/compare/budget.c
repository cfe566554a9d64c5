#include "host/compare/budget.h"

#include "base/error.h"
#include "base/file.h"
#include "base/number.h"
#include "base/text.h"
#include "host/compare/runs.h"
#include "host/profile/calls.h"
#include "host/profile/durations.h"
#include "symbols/debug/demangle.h"

#define MAX_BUDGETS 1000
#define MAX_CALLS (1ULL << 53) /* what a double holds exactly */
#define SEPARATORS " \t,;\"<="
#define WORD "[^" SEPARATORS "]++"
#define MEASURE "\\b(?i:self|total|calls|max|p\\d[\\d.]*+)\\b"
#define GAP "[" SEPARATORS "]*+"

const char *budget_measure_name(enum budget_measure measure)
{
	static const char *const names[] = { "self", "total", "calls", "duration" };

	return names[measure];
}

static void clear_budget(void *budget)
{
	g_free(((struct budget *)budget)->function);
	g_free(((struct budget *)budget)->stem);
}

static bool parse_measure(const char *text, struct budget *budget)
{
	for (budget->measure = 0; budget->measure < BUDGET_DURATION; budget->measure++)
		if (g_ascii_strcasecmp(text, budget_measure_name(budget->measure)) == 0)
			return true;
	return duration_parse_percentile(text, &budget->percentile);
}

static bool parse_limit(const char *text, struct budget *budget)
{
	/* A bare 0.3 could be a fraction or a percentage. */
	static const struct number_unit percent[] = { { "%", 1 }, { 0 } };
	uint64_t calls;

	if (budget->measure == BUDGET_DURATION)
		return duration_parse(text, &budget->limit);
	if (budget->measure != BUDGET_CALLS)
		return number_parse(text, percent, 0, 100, &budget->limit);
	if (!number_parse_whole(text, 10, 0, MAX_CALLS, &calls))
		return false;
	budget->limit = (double)calls;
	return true;
}

/*
 * The limit is all that follows the measure, so that a comma or a blank inside a number never
 * passes for the end of a column. Only a unit may stand apart.
 */
static bool parse_line(const char *line, struct budget *budget)
{
	static const char pattern[] = "^" GAP "(" WORD ")(?!\\s+" WORD "\\s+,\\d)" GAP "(" WORD
				      ")" GAP "(" WORD ")" GAP "([^\\d" SEPARATORS "]*+)" GAP "$";
	g_auto(GStrv) parts = g_regex_split_simple(pattern, line, G_REGEX_RAW, 0);
	g_autofree char *limit = NULL;

	if (g_strv_length(parts) < 5)
		return false;
	limit = g_strjoin(*parts[4] ? " " : "", parts[3], parts[4], NULL);
	if (!parse_measure(parts[2], budget) || !parse_limit(limit, budget))
		return false;
	budget->function = g_strdup(parts[1]);
	budget->stem = g_strndup(parts[1], demangle_stem_length(parts[1]));
	return true;
}

/*
 * Whether @line is a row of column heads or a title, which starts with a capitalized word. A line
 * with anything like a measure or a limit is not, so that a mistyped budget is reported.
 */
static bool is_heading(const char *line)
{
	static const char first_word[] =
		"^" GAP "((?i:function|name|symbol)s?|[A-Z][A-Za-z]*):?([" SEPARATORS "]|$)";
	static const char budget[] = "^" GAP WORD GAP "(" MEASURE "|" WORD GAP "\\d++(?![-/:]))"
				     "|" MEASURE GAP "\\d|\\d ?%|\\d ?[mun]?s" GAP "$";

	return g_regex_match_simple(first_word, line, G_REGEX_RAW, 0) &&
	       !g_regex_match_simple(budget, line, G_REGEX_RAW, 0);
}

GArray *budgets_parse(char *text, const char *path, GError **error)
{
	g_autoptr(GArray) budgets = g_array_new(false, false, sizeof(struct budget));

	g_array_set_clear_func(budgets, clear_budget);
	for (unsigned number = 1; *text; number++) {
		char *line = file_take_line(&text);
		struct budget budget = { .line = number };

		line[strcspn(line, "#")] = '\0';
		if (!line[strspn(line, SEPARATORS)] || (!budgets->len && is_heading(line)))
			continue;
		if (budgets->len == MAX_BUDGETS)
			return fail_null(error, "'%s' has more than %d budgets", path, MAX_BUDGETS);
		if (!parse_line(line, &budget))
			return fail_null(
				error,
				"line %u of '%s' is not a budget: %.80s\n"
				"Write it as 'vfs_read total 30%%', 'read_zero self "
				"2.5%%', 'kmalloc calls 1000' or 'vfs_fsync p99.9 2ms'.\n"
				"A number has no comma in it, and a comment begins with '#'.",
				number, path, line);
		g_array_append_val(budgets, budget);
	}
	return budgets->len ? g_steal_pointer(&budgets) :
			      fail_null(error,
					"'%s' has no budgets\nWrite one on each line, such as "
					"'vfs_read total 30%%'.",
					path);
}

static bool check_exists(const struct budget *budget, const struct recording *recording,
			 GError **error)
{
	struct text_nearest nearest = { .wanted = budget->function };

	for (enum sample_state state = 0; state < SAMPLE_STATE_COUNT; state++)
		if (strcmp(budget->function, sample_bucket(state)) == 0)
			return true;
	/* The second pass is for a name to suggest. */
	for (unsigned pass = 0; pass < 2; pass++) {
		for (guint i = 1; i < recording->objects->len; i++) {
			const struct code *code = recording->objects->pdata[i];

			for (guint j = 0; j < code->symtab->symbols->len; j++) {
				const char *name =
					symtab_name(code->symtab, symtab_symbol(code->symtab, j));

				if (pass)
					text_nearest_offer(&nearest, name);
				else if (demangle_is_named(name, budget->function))
					return true;
			}
		}
	}
	return fail(error,
		    "the budget on line %u is for '%s', which the recording's code does not "
		    "have\n%s%s%s",
		    budget->line, budget->function, nearest.name[0] ? "Did you mean '" : "",
		    nearest.name, nearest.name[0] ? "'?" : "It may have been inlined or renamed.");
}

/* If a probe was missing for part of the run, its count is too low and could pass any budget. */
static bool check_probed_throughout(const struct budget *budget, const struct run_facts *facts,
				    GError **error)
{
	const GArray *skipped = facts->probes.skipped;

	for (guint i = 0; budget->measure >= BUDGET_CALLS && i < skipped->len; i++) {
		const struct skipped_function *site =
			&g_array_index(skipped, struct skipped_function, i);

		if (demangle_is_named(site->name, budget->stem))
			return fail(error, "not all calls of '%s' were counted: %s",
				    budget->function, site->reason);
	}
	return true;
}

static bool check_is_cost(const struct budget *budget, GError **error)
{
	static const enum sample_state waits[] = { SAMPLE_IDLE, SAMPLE_STEAL, SAMPLE_PROBE };

	for (size_t i = 0; i < G_N_ELEMENTS(waits); i++)
		if (strcmp(budget->function, sample_bucket(waits[i])) == 0)
			return fail(error,
				    "the budget on line %u is for %s, which is no cost and so has "
				    "no share\nRemove the line.",
				    budget->line, budget->function);
	return true;
}

static void bound_share(struct budget *budget, const struct profile *profile, uint64_t weight,
			uint64_t self, struct tally busy)
{
	bool counts_every_hit = profile->event->exact && profile->event->period <= 1;

	if (estimate_is(profile,
			budget->measure == BUDGET_SELF ? ESTIMATE_SELF : ESTIMATE_STACKS)) {
		budget->basis = BUDGET_ESTIMATED;
		budget->interval = estimate_share(profile, weight, estimate_counted(profile, self),
						  busy.weight);
	} else if (!profile->estimates && !counts_every_hit) {
		budget->basis = BUDGET_SAMPLED;
		budget->interval = estimate_sampled_share(weight, busy);
	}
}

static bool measure(struct budget *budget, const struct profile *profile, GError **error)
{
	struct tally busy = runs_busy(profile);
	uint64_t sum = 0, self = 0;
	bool counted = false;

	for (guint i = 0; i < profile->functions->len; i++) {
		const struct profile_function *function = profile->functions->pdata[i];

		if (!profile_function_is(function, budget->stem))
			continue;
		sum += budget->measure == BUDGET_CALLS ? function->calls :
		       budget->measure == BUDGET_SELF  ? function->self.weight :
							 function->total.weight;
		self += function->self.weight;
		counted |= function->callers != NULL;
		if (budget->measure == BUDGET_CALLS && calls_are_lower_bound(function))
			budget->basis = BUDGET_LOWER_BOUND;
	}
	budget->value =
		budget->measure == BUDGET_CALLS ? (double)sum : text_percent(sum, busy.weight);
	if (budget->measure == BUDGET_CALLS)
		return counted ||
		       fail(error, "the calls of '%s' were not counted\nRecord with --probe %s.",
			    budget->function, budget->function);
	if (!busy.weight || (profile->traits & (TRAIT_CALLS | TRAIT_DURATIONS)))
		return fail(error,
			    "the recording has no samples from which to take the share of '%s'",
			    budget->function);
	bound_share(budget, profile, sum, self, busy);
	return budget->measure == BUDGET_SELF || profile_count_stacks(profile->stops).complete ||
	       fail(error, "the recording has no stacks, so the total of '%s' is not known",
		    budget->function);
}

static bool measure_duration(struct budget *budget, const struct durations *durations,
			     GError **error)
{
	bool timed = false;

	for (guint i = 0; i < durations->rows->len; i++) {
		const struct duration_row *row = durations->rows->pdata[i];
		uint64_t ns;

		if (!demangle_is_named(row->symbol, budget->stem))
			continue;
		ns = duration_percentile(row, budget->percentile);
		budget->value = MAX(budget->value, (double)ns);
		if (duration_is_lower_bound(row, ns))
			budget->basis = BUDGET_LOWER_BOUND;
		timed = true;
	}
	return timed || fail(error,
			     "no call of '%s' was timed\nRecord with --latency %s, and "
			     "with a command that calls it.",
			     budget->function, budget->function);
}

bool budgets_measure(GArray *budgets, const struct profile *profile,
		     const struct recording *recording, const struct selection *selection,
		     GError **error)
{
	OWNED(durations) durations = durations_new(true);

	for (guint i = 0; i < budgets->len; i++) {
		struct budget *budget = &g_array_index(budgets, struct budget, i);
		bool is_timed = budget->measure == BUDGET_DURATION;

		if (is_timed && !durations->rows->len &&
		    !durations_add(durations, recording, selection, error))
			return false;
		if (!check_is_cost(budget, error) || !check_exists(budget, recording, error) ||
		    !check_probed_throughout(budget, recording->facts, error) ||
		    !(is_timed ? measure_duration(budget, durations, error) :
				 measure(budget, profile, error)))
			return false;
	}
	return true;
}

enum budget_result budget_judge(const struct budget *budget)
{
	if (budget->basis == BUDGET_ESTIMATED && budget->interval.low <= budget->limit &&
	    budget->limit < budget->interval.high)
		return BUDGET_UNSURE;
	return budget->value <= budget->limit ? BUDGET_KEPT : BUDGET_OVER;
}

const char *budget_advice(const struct profile *profile)
{
	if (profile->traits & TRAIT_MODELLED)
		return "An unsure budget needs more stacks: record with a smaller -c, or give the "
		       "command more work.\n";
	return "An unsure budget needs more stacks: give the command more work.\n";
}

char *budget_describe(const struct budget *budget)
{
	static const char *const relations[] = {
		[BUDGET_KEPT] = "within",
		[BUDGET_UNSURE] = "which may be over",
		[BUDGET_OVER] = "over",
	};
	const char *relation = relations[budget_judge(budget)];
	bool is_bound = budget->basis == BUDGET_LOWER_BOUND;
	g_autofree char *name = text_escape(budget->function);
	g_autofree char *interval = NULL;

	if (budget->measure == BUDGET_DURATION)
		return g_strdup_printf("%s: p%g %s, %s its budget of %s%s", name,
				       budget->percentile,
				       duration_bound_text((uint64_t)budget->value, is_bound).text,
				       relation, duration_text(budget->limit).text,
				       is_bound ? "; a lower bound, as a call is unfinished" : "");
	if (budget->measure == BUDGET_CALLS)
		return g_strdup_printf("%s: %.0f calls, %s its budget of %.0f%s", name,
				       budget->value, relation, budget->limit,
				       is_bound ? "; a lower bound, as it is also inlined" : "");
	if (budget_has_interval(budget))
		interval = g_strdup_printf(" (an estimate: %.2f%% to %.2f%%)", budget->interval.low,
					   budget->interval.high);
	return g_strdup_printf("%s: %s %.2f%%%s, %s its budget of %g%%", name,
			       budget_measure_name(budget->measure), budget->value, interval ?: "",
			       relation, budget->limit);
}
