#include "host/compare/summary.h"

#include <math.h>

#include "base/clock.h"
#include "base/sorted.h"
#include "base/text.h"
#include "host/compare/junit.h"
#include "host/profile/durations.h"
#include "host/profile/estimate.h"

#define MAX_ROWS 15
#define MAX_JUNIT_ROWS 200

enum column {
	COLUMN_BASE_COST,
	COLUMN_NEW_COST,
	COLUMN_CHANGE,
	COLUMN_INTERVAL,
	COLUMN_INCLUSIVE,
	COLUMN_REMARK,
	COLUMNS
};

struct cells {
	char text[COLUMNS][48];
};

static void format_cost(char *out, size_t size, const struct runs *runs, double cost)
{
	if (runs->percentile)
		g_strlcpy(out, duration_text(MAX(cost, 0)).text, size);
	else if (runs->event->weighs_time)
		g_snprintf(out, size, "%.1f ms", MAX(cost, 0) / (double)NS_PER_MS);
	else
		g_strlcpy(out, text_count((uint64_t)llround(MAX(cost, 0))).text, size);
}

static void format_percent(char *out, size_t size, const struct runs *runs, double added,
			   double whole)
{
	if (isfinite(added))
		g_snprintf(out, size, "%+.*f%%",
			   fabs(added) >= 10 * whole ? 0 :
			   runs->repeat		     ? 2 :
						       1,
			   100 * added / whole);
	else
		g_strlcpy(out, "?", size);
}

static struct cells cells_of(const struct runs *runs, const struct change *own,
			     const struct change *inclusive)
{
	const size_t size = sizeof(((struct cells *)NULL)->text[0]);
	struct cells cells = { 0 };
	char low[20], high[20];

	format_cost(cells.text[COLUMN_BASE_COST], size, runs, own->base);
	format_cost(cells.text[COLUMN_NEW_COST], size, runs, own->base + own->added);
	if (own->base <= 0)
		return cells;
	format_percent(cells.text[COLUMN_CHANGE], size, runs, own->added, own->whole);
	format_percent(low, sizeof(low), runs, own->low, own->whole);
	format_percent(high, sizeof(high), runs, own->high, own->whole);
	g_snprintf(cells.text[COLUMN_INTERVAL], size, "%s to %s", low, high);
	if (inclusive)
		format_percent(cells.text[COLUMN_INCLUSIVE], size, runs, inclusive->added,
			       inclusive->whole);
	return cells;
}

static struct cells elapsed_cells(const struct runs *runs, const struct change *elapsed)
{
	struct cells cells = cells_of(runs, elapsed, NULL);

	g_strlcpy(cells.text[COLUMN_BASE_COST], duration_text(elapsed->base).text,
		  sizeof(*cells.text));
	g_strlcpy(cells.text[COLUMN_NEW_COST], duration_text(elapsed->base + elapsed->added).text,
		  sizeof(*cells.text));
	return cells;
}

static struct cells row_cells(const struct runs *runs, const struct function_change *row)
{
	static const char *const remarks[] = { "", "REGRESSION", "unsure", "moved", "improved" };
	struct cells cells = cells_of(runs, &row->own, &row->inclusive);
	const char *presence = row->appeared ? "appeared" : row->vanished ? "vanished" : "";

	g_snprintf(cells.text[COLUMN_REMARK], sizeof(cells.text[0]), "%s%s%s",
		   remarks[row->finding], row->finding && *presence ? ", " : "", presence);
	return cells;
}

static int rank_of(const struct function_change *row)
{
	return row->finding == FINDING_REGRESSION ? 2 : row->finding != FINDING_NONE;
}

json_object *summary_findings(const struct runs *runs, const struct verdict *verdict)
{
	json_object *findings = json_object_new_object();

	for (guint i = 0; i < verdict->functions->len; i++) {
		const struct function_change *row = verdict_function(verdict, i);
		json_object *object = json_add_object(findings, row->function->key);
		struct cells cells = row_cells(runs, row);

		json_set_string(object, "finding", cells.text[COLUMN_REMARK]);
		json_set_number(object, "rank", (uint64_t)rank_of(row));
		json_object_object_add(object, "base", json_object_new_double(row->own.base));
		json_object_object_add(object, "added", json_object_new_double(row->own.added));
		json_set_string(object, "interval", cells.text[COLUMN_INTERVAL]);
	}
	return findings;
}

static int compare_interest(const void *left, const void *right)
{
	const struct function_change *a = *(void *const *)left, *b = *(void *const *)right;

	return rank_of(b) - rank_of(a) ?: COMPARE(fabs(b->own.added), fabs(a->own.added));
}

/* Regressions, then other findings, then the largest changes. */
static GPtrArray *choose_rows(const struct verdict *verdict, guint limit)
{
	GPtrArray *rows = g_ptr_array_new();

	for (guint i = 0; i < verdict->functions->len; i++)
		if (fabs(verdict_function(verdict, i)->own.added) > 0)
			g_ptr_array_add(rows, (void *)verdict_function(verdict, i));
	g_ptr_array_sort(rows, compare_interest);
	g_ptr_array_set_size(rows, (gint)MIN(rows->len, limit));
	return rows;
}

static char *name_of(const struct profile_function *function)
{
	if (strcmp(function->module, "vmlinux") == 0 ||
	    strcmp(function->module, function->name) == 0)
		return g_strdup(function->name);
	return g_strdup_printf("%s [%s]", function->name, function->module);
}

void summary_runs(GString *out, const struct runs *runs)
{
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		const struct run_facts *facts = runs->facts[side];
		const char *line = facts->kernel.command_line,
			   *other = runs->facts[!side]->kernel.command_line;
		size_t common = 0;

		/* Show the command line only from the first word in which the sides differ. */
		for (size_t i = 0; i == 0 || (line[i - 1] && line[i - 1] == other[i - 1]); i++)
			if ((!line[i] || line[i] == ' ') && (!other[i] || other[i] == ' '))
				common = i;
		text_append_escaped(out, "%-4s %s%s · %s · %s · %u run%s\n", runs_side_name(side),
				    facts->kernel.release, line + common, facts->accel,
				    runs->event->used, runs_count(runs, side),
				    text_plural(runs_count(runs, side)));
	}
	g_string_append_printf(out, "%s samples · %s lost · %s stacks truncated · %s unresolved\n",
			       text_count(runs->samples).text,
			       runs->lost ? text_count(runs->lost).text : "none",
			       text_count(runs->truncated).text, text_count(runs->unresolved).text);
	if (runs->percentile)
		g_string_append_printf(
			out,
			"A cost is the p%g of a function's calls, and the total is their sum.\n",
			runs->percentile);
	if (runs->has_lower_bound)
		g_string_append(out, "A call that did not return counts with the time that it had, "
				     "so its cost is a lower bound.\n");
	if (runs->estimates)
		g_string_append_printf(out,
				       "Own costs are %s; inclusive costs (~) and paths are "
				       "estimates from sampled stacks.\n",
				       runs->estimates & ESTIMATE_SELF ? "estimates" : "counted");
	if (runs->repeat && !runs->layouts_vary && runs_count(runs, SIDE_BASE) > 1)
		g_string_append(out,
				"The runs of a side have one layout, which widens the intervals: "
				"record each with another --layout.\n");
	for (guint i = 0; i < runs->warnings->len; i++)
		text_append_escaped(out, "Warning: %s\n", (const char *)runs->warnings->pdata[i]);
}

static char *describe_wait(const struct longer_wait *wait)
{
	g_autofree char *name = name_of(wait->function);

	return g_strdup_printf("%s waits %s longer", name, duration_text(wait->added_ns).text);
}

/* What the verdict is for, if anything stands out. */
static char *describe_cause(const struct runs *runs, const struct verdict *verdict)
{
	g_autoptr(GPtrArray) rows = choose_rows(verdict, 1);
	const struct function_change *worst = rows->len ? rows->pdata[0] : NULL;
	g_autofree char *name = worst ? name_of(worst->function) : NULL;
	struct cells cells = worst ? row_cells(runs, worst) : (struct cells){ 0 };

	if (verdict->work.is_unequal)
		return g_strdup_printf(
			"the sides lasted equally long, and the new one did %.1f%% %s work",
			100 * fabs(verdict->work.change),
			verdict->work.change < 0 ? "less" : "more");
	if (verdict->wait.function)
		return describe_wait(&verdict->wait);
	if (verdict->waits_longer)
		return g_strdup("the new side takes longer");
	if (!worst || worst->finding != FINDING_REGRESSION)
		return NULL;
	if (worst->appeared)
		return g_strdup_printf("%s is new", name);
	return g_strdup_printf("%s costs %s", name,
			       cells.text[worst->own.base > 0 ? COLUMN_CHANGE : COLUMN_NEW_COST]);
}

static void append_power(GString *out, const struct runs *runs, const struct verdict *verdict)
{
	const char *advice =
		verdict->kind != VERDICT_INCONCLUSIVE ?
			"" :
		verdict->is_settled ?
			" A change is too near the threshold to tell; more runs would not help." :
			" Add runs, or raise --threshold.";

	if (verdict->work.is_unequal)
		g_string_append(out, "Costs compare only for equal work. Give the command a fixed "
				     "amount of it, not a fixed time.\n");
	else if (isfinite(verdict->total.detectable))
		g_string_append_printf(
			out, "These runs could detect a change of %.*f%% in the total.%s\n",
			runs->repeat ? 2 : 1, 100 * verdict->total.detectable, advice);
	else
		g_string_append_printf(
			out, "These are too few runs to detect any change: each side needs %s.\n",
			runs->repeat ? "2" : "6 or more");
}

void summary_answer(GString *out, const struct runs *runs, const struct verdict *verdict)
{
	struct cells total = cells_of(runs, &verdict->total.change, NULL);
	struct cells elapsed = elapsed_cells(runs, &verdict->elapsed.change);
	g_autofree char *cause = describe_cause(runs, verdict);
	g_autofree char *transfers = transfers_describe(&verdict->transfers);

	g_string_append_printf(out, "%s: %s%sthe total is %s (%s)", verdict_name(verdict->kind),
			       cause ?: "", cause ? "; " : "", total.text[COLUMN_CHANGE],
			       total.text[COLUMN_INTERVAL]);
	if (runs_judge_elapsed(runs))
		g_string_append_printf(out, " and the elapsed time %s (%s)",
				       elapsed.text[COLUMN_CHANGE], elapsed.text[COLUMN_INTERVAL]);
	g_string_append_printf(out, ", at a threshold of %g%%\n", 100 * verdict->threshold);
	if (transfers)
		g_string_append_printf(out, "The cause: %s.\n", transfers);
	if (verdict->kind == VERDICT_PASS && (verdict->total.wild || verdict->elapsed.wild))
		g_string_append_printf(out,
				       "Of the new runs, %u took far longer than the rest, which "
				       "was put down to chance.\n",
				       MAX(verdict->total.wild, verdict->elapsed.wild));
	append_power(out, runs, verdict);
}

static void append_text_row(GString *out, struct cells cells, const char *name)
{
	g_string_append_printf(out, "%13s %13s %9s %20s %10s  %s%s%s\n", cells.text[0],
			       cells.text[1], cells.text[2], cells.text[3], cells.text[4],
			       name ?: "function", *cells.text[COLUMN_REMARK] ? "  " : "",
			       cells.text[COLUMN_REMARK]);
}

/* In a code span nothing but a backquote and, in a table, a bar has a meaning. */
static void append_code(GString *out, const char *text)
{
	g_autoptr(GString) safe = g_string_new(text);

	g_string_replace(safe, "`", "\\x60", 0);
	g_string_replace(safe, "|", "\\x7c", 0);
	g_string_append_printf(out, "`%s`", safe->str);
}

static void append_markdown_row(GString *out, struct cells cells, const char *name)
{
	g_string_append(out, "| ");
	if (name)
		append_code(out, name);
	else
		g_string_append(out, "function");
	for (enum column column = 0; column < COLUMNS; column++)
		g_string_append_printf(out, " | %s", cells.text[column]);
	g_string_append(out, name ? " |\n" : " |\n|---|--:|--:|--:|--:|--:|---|\n");
}

/* @name is NULL for the titles. */
typedef void row_writer(GString *out, struct cells cells, const char *name);

static void append_table(GString *out, const struct runs *runs, const struct verdict *verdict,
			 row_writer *append_row)
{
	struct cells titles = { { "base", "new", "own cost", "95% interval", "inclusive" } };
	g_autoptr(GPtrArray) rows = choose_rows(verdict, MAX_ROWS);

	if (runs->estimates)
		g_strlcpy(titles.text[COLUMN_INCLUSIVE], "~inclusive", sizeof(*titles.text));
	append_row(out, titles, NULL);
	if (runs_judge_elapsed(runs))
		append_row(out, elapsed_cells(runs, &verdict->elapsed.change), "[elapsed]");
	append_row(out, cells_of(runs, &verdict->total.change, NULL), "[total]");
	for (guint i = 0; i < rows->len; i++) {
		const struct function_change *row = rows->pdata[i];
		g_autofree char *name = name_of(row->function);

		append_row(out, row_cells(runs, row), name);
	}
}

static void append_item(GString *out, const char *text, bool markdown)
{
	g_string_append(out, markdown ? "\n- " : "  ");
	if (markdown)
		append_code(out, text);
	else
		g_string_append(out, text);
	g_string_append_c(out, '\n');
}

static void append_path(GString *out, const struct calltree *tree, uint32_t node, bool markdown)
{
	g_autofree char *path = profile_path_text(tree, node, UINT_MAX);

	append_item(out, path, markdown);
}

static void append_members(GString *out, const struct transfers_change *change, bool markdown)
{
	if (change->count)
		g_string_append_printf(out, "\nThe data for which cores wait %s:\n",
				       change->added_cycles > 0 ? "longer" : "less");
	for (unsigned i = 0; i < change->count; i++) {
		g_autofree char *text = transfers_describe_member(&change->members[i]);

		append_item(out, text, markdown);
	}
}

static void append_paths(GString *out, const struct runs *runs, const struct verdict *verdict,
			 bool markdown)
{
	if (verdict->wait.function) {
		g_string_append(out, "\nThe path that waits longer:\n");
		append_path(out, verdict->wait.tree, verdict->wait.path, markdown);
	}
	for (guint i = 0, shown = 0; runs->has_stacks && i < verdict->functions->len && shown < 3;
	     i++) {
		if (!verdict_function(verdict, i)->path)
			continue;
		g_string_append(out, shown++ ? "" : "\nThe paths that gained the most:\n");
		append_path(out, &runs->names->tree, verdict_function(verdict, i)->path, markdown);
	}
}

void summary_text(GString *out, const struct runs *runs, const struct verdict *verdict)
{
	summary_runs(out, runs);
	g_string_append_c(out, '\n');
	append_table(out, runs, verdict, append_text_row);
	append_paths(out, runs, verdict, false);
	append_members(out, &verdict->transfers, false);
	g_string_append_c(out, '\n');
	summary_answer(out, runs, verdict);
}

void summary_markdown(GString *out, const struct runs *runs, const struct verdict *verdict)
{
	g_autoptr(GString) head = g_string_new("\n");

	summary_answer(head, runs, verdict);
	summary_runs(head, runs);
	/* An indented block is code, whatever is in it. */
	g_string_truncate(head, head->len - 1);
	g_string_replace(head, "\n", "\n    ", 0);
	g_string_append_printf(out, "### tprof-vm compare: %s\n%s\n\n", verdict_name(verdict->kind),
			       head->str);
	append_table(out, runs, verdict, append_markdown_row);
	append_paths(out, runs, verdict, true);
	append_members(out, &verdict->transfers, true);
}

void summary_junit(GString *out, const struct runs *runs, const struct verdict *verdict)
{
	static const enum junit_result results[] = { JUNIT_PASSED, JUNIT_FAILED, JUNIT_ERROR };
	g_autoptr(GPtrArray) rows = choose_rows(verdict, MAX_JUNIT_ROWS);
	g_autoptr(GString) answer = g_string_new(NULL), text = g_string_new(NULL);
	struct junit junit;

	summary_answer(answer, runs, verdict);
	summary_text(text, runs, verdict);
	junit_begin(&junit, "tprof-vm compare");
	junit_add(&junit, "[total]", results[verdict->kind], answer->str, text->str);
	if (verdict->wait.function) {
		g_autofree char *name = name_of(verdict->wait.function);
		g_autofree char *path =
			profile_path_text(verdict->wait.tree, verdict->wait.path, UINT_MAX);
		g_autofree char *message = describe_wait(&verdict->wait);

		junit_add(&junit, name, JUNIT_FAILED, message, path);
	}
	for (guint i = 0; i < rows->len; i++) {
		const struct function_change *row = rows->pdata[i];
		g_autofree char *name = name_of(row->function);
		g_autofree char *path = profile_path_text(&runs->names->tree, row->path, UINT_MAX);
		struct cells cells = row_cells(runs, row);
		g_autofree char *message = g_strdup_printf(
			"%s, from %s", cells.text[COLUMN_NEW_COST], cells.text[COLUMN_BASE_COST]);

		if (row->finding == FINDING_REGRESSION)
			junit_add(&junit, name, JUNIT_FAILED, message, path);
	}
	junit_end(&junit, out);
}
