#include "host/compare/summary.h"

#include <math.h>

#include "host/base/clock.h"
#include "host/base/text.h"
#include "host/compare/junit.h"
#include "host/profile/durations.h"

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

static const char *const titles[COLUMNS] = { "base",	     "new",	  "own cost",
					     "95% interval", "inclusive", "" };

struct cells {
	char text[COLUMNS][48];
};

static void format_cost(char *out, size_t size, const struct runs *runs, double cost)
{
	if (runs->percentile)
		g_strlcpy(out, duration_text(MAX(cost, 0)).text, size);
	else if (strcmp(info_string(runs->event, "/unit"), "ns") == 0)
		g_snprintf(out, size, "%.1f ms", MAX(cost, 0) / (double)NS_PER_MS);
	else
		g_strlcpy(out, text_count((uint64_t)llround(MAX(cost, 0))).text, size);
}

static void format_percent(char *out, size_t size, const struct runs *runs, double added,
			   double whole)
{
	if (isfinite(added))
		g_snprintf(out, size, "%+.*f%%", runs->exact ? 2 : 1, 100 * added / whole);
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
		json_object *object = info_add_object(findings, row->function->key);
		struct cells cells = row_cells(runs, row);

		info_set_string(object, "finding", cells.text[COLUMN_REMARK]);
		info_set_number(object, "rank", (uint64_t)rank_of(row));
		json_object_object_add(object, "base", json_object_new_double(row->own.base));
		json_object_object_add(object, "added", json_object_new_double(row->own.added));
		info_set_string(object, "interval", cells.text[COLUMN_INTERVAL]);
	}
	return findings;
}

static int compare_interest(const void *left, const void *right)
{
	const struct function_change *a = *(void *const *)left, *b = *(void *const *)right;

	return rank_of(b) - rank_of(a) ?:
					 (fabs(a->own.added) < fabs(b->own.added)) -
			       (fabs(a->own.added) > fabs(b->own.added));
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

static char *name_of(const struct function_change *row)
{
	const struct profile_function *function = row->function;

	if (strcmp(function->module, "vmlinux") == 0 ||
	    strcmp(function->module, function->name) == 0)
		return g_strdup(function->name);
	return g_strdup_printf("%s [%s]", function->name, function->module);
}

static char *path_of(const struct runs *runs, const struct function_change *row)
{
	const struct calltree *tree = &runs->names->tree;
	GString *path = g_string_new(NULL);

	for (uint32_t index = row->path; index; index = calltree_node(tree, index)->parent)
		g_string_append_printf(path, "%s%s", path->len ? " ← " : "",
				       calltree_node(tree, index)->function->name);
	return g_string_free(path, false);
}

static void append_escaped(GString *out, char *line)
{
	g_autofree char *safe = text_escape(line);

	g_string_append_printf(out, "%s\n", safe);
	g_free(line);
}

void summary_runs(GString *out, const struct runs *runs)
{
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		json_object *info = runs->infos[side];
		const char *line = info_string(info, "/kernel/command_line"),
			   *other = info_string(runs->infos[!side], "/kernel/command_line");
		size_t common = 0;

		/* Only where the two command lines part. */
		for (size_t i = 0; i == 0 || (line[i - 1] && line[i - 1] == other[i - 1]); i++)
			if ((!line[i] || line[i] == ' ') && (!other[i] || other[i] == ' '))
				common = i;
		append_escaped(
			out, g_strdup_printf(
				     "%-4s %s%s · %s · %s · %u run%s", runs_side_name(side),
				     info_string(info, "/kernel/release"), line + common,
				     info_string(info, "/accel"), info_string(runs->event, "/used"),
				     runs_count(runs, side), text_plural(runs_count(runs, side))));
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
	for (guint i = 0; i < runs->warnings->len; i++)
		append_escaped(out, g_strconcat("Warning: ", runs->warnings->pdata[i], NULL));
}

void summary_answer(GString *out, const struct runs *runs, const struct verdict *verdict)
{
	g_autoptr(GPtrArray) rows = choose_rows(verdict, 1);
	const struct function_change *worst = rows->len ? rows->pdata[0] : NULL;
	struct cells total = cells_of(runs, &verdict->total, NULL);
	g_autofree char *name = worst ? name_of(worst) : NULL;

	g_string_append_printf(out, "%s: ", verdict_name(verdict->kind));
	if (worst && worst->finding == FINDING_REGRESSION && worst->own.base > 0)
		g_string_append_printf(out, "%s costs %s; ", name,
				       row_cells(runs, worst).text[COLUMN_CHANGE]);
	else if (worst && worst->finding == FINDING_REGRESSION)
		g_string_append_printf(out, "%s is new; ", name);
	g_string_append_printf(out, "the total is %s (%s), at a threshold of %g%%\n",
			       total.text[COLUMN_CHANGE], total.text[COLUMN_INTERVAL],
			       100 * verdict->threshold);
	if (isfinite(verdict->detectable))
		g_string_append_printf(
			out, "These runs could detect a change of %.*f%% in the total.%s\n",
			runs->exact ? 3 : 1, 100 * verdict->detectable,
			verdict->kind == VERDICT_INCONCLUSIVE ? " Add runs, or raise --threshold." :
								"");
	else
		g_string_append_printf(
			out, "These are too few runs to detect any change: each side needs %s.\n",
			runs->exact ? "2" : "6 or more");
}

static void append_text_row(GString *out, const char *const cells[COLUMNS], const char *name)
{
	g_string_append_printf(out, "%13s %13s %9s %20s %9s  %s%s%s\n", cells[0], cells[1],
			       cells[2], cells[3], cells[4], name,
			       *cells[COLUMN_REMARK] ? "  " : "", cells[COLUMN_REMARK]);
}

/* In a code span nothing but a backquote and, in a table, a bar has a meaning. */
static void append_code(GString *out, const char *text)
{
	g_autoptr(GString) safe = g_string_new(text);

	g_string_replace(safe, "`", "\\x60", 0);
	g_string_replace(safe, "|", "\\x7c", 0);
	g_string_append_printf(out, "`%s`", safe->str);
}

static void append_markdown_row(GString *out, const char *const cells[COLUMNS], const char *name)
{
	g_string_append(out, "| ");
	if (cells == titles)
		g_string_append(out, name);
	else
		append_code(out, name);
	for (enum column column = 0; column < COLUMNS; column++)
		g_string_append_printf(out, " | %s", cells[column]);
	g_string_append(out, cells == titles ? " |\n|---|--:|--:|--:|--:|--:|---|\n" : " |\n");
}

static void append_table(GString *out, const struct runs *runs, const struct verdict *verdict,
			 void (*append_row)(GString *out, const char *const cells[COLUMNS],
					    const char *name))
{
	g_autoptr(GPtrArray) rows = choose_rows(verdict, MAX_ROWS);

	append_row(out, titles, "function");
	for (guint i = 0; i <= rows->len; i++) {
		struct cells cells = i ? row_cells(runs, rows->pdata[i - 1]) :
					 cells_of(runs, &verdict->total, NULL);
		g_autofree char *name = i ? name_of(rows->pdata[i - 1]) : g_strdup("[total]");
		const char *texts[COLUMNS];

		for (enum column column = 0; column < COLUMNS; column++)
			texts[column] = cells.text[column];
		append_row(out, texts, name);
	}
}

static void append_paths(GString *out, const struct runs *runs, const struct verdict *verdict,
			 bool markdown)
{
	for (guint i = 0, shown = 0; runs->has_stacks && i < verdict->functions->len && shown < 3;
	     i++) {
		g_autofree char *path = verdict_function(verdict, i)->path ?
						path_of(runs, verdict_function(verdict, i)) :
						NULL;

		if (!path)
			continue;
		g_string_append(out, shown++ ? "" : "\nThe paths that gained the most:\n");
		g_string_append(out, markdown ? "\n- " : "  ");
		if (markdown)
			append_code(out, path);
		else
			g_string_append(out, path);
		g_string_append_c(out, '\n');
	}
}

void summary_text(GString *out, const struct runs *runs, const struct verdict *verdict)
{
	summary_runs(out, runs);
	g_string_append_c(out, '\n');
	append_table(out, runs, verdict, append_text_row);
	append_paths(out, runs, verdict, false);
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
	for (guint i = 0; i < rows->len; i++) {
		const struct function_change *row = rows->pdata[i];
		g_autofree char *name = name_of(row), *path = path_of(runs, row);
		struct cells cells = row_cells(runs, row);
		g_autofree char *message = g_strdup_printf(
			"%s, from %s", cells.text[COLUMN_NEW_COST], cells.text[COLUMN_BASE_COST]);

		if (row->finding == FINDING_REGRESSION)
			junit_add(&junit, name, JUNIT_FAILED, message, path);
	}
	junit_end(&junit, out);
}
