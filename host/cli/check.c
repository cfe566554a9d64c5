#include "base/file.h"
#include "host/cli/view.h"
#include "host/compare/budget.h"
#include "host/compare/fitness.h"
#include "host/compare/junit.h"
#include "host/report/report.h"

struct check_arguments {
	char *budgets, *junit;
	gboolean json;
};

static const struct {
	const char *label, *name, *verdict;
	enum junit_result junit;
	int exit_code;
} results[] = {
	[BUDGET_KEPT] = { "ok", "kept", "pass", JUNIT_PASSED, EXIT_SUCCESS },
	[BUDGET_UNSURE] = { "unsure", "unsure", "inconclusive", JUNIT_ERROR, EXIT_INCONCLUSIVE },
	[BUDGET_OVER] = { "OVER", "over", "regression", JUNIT_FAILED, EXIT_REGRESSION },
};

static void add_json_row(json_object *list, const struct budget *budget)
{
	json_object *row = json_append_object(list);
	enum budget_result result = budget_judge(budget);

	json_set_string(row, "name", budget->function);
	json_set_string(row, "measure", budget_measure_name(budget->measure));
	if (budget->measure == BUDGET_DURATION)
		json_object_object_add(row, "percentile",
				       json_object_new_double(budget->percentile));
	json_object_object_add(row, "value", json_object_new_double(budget->value));
	json_object_object_add(row, "limit", json_object_new_double(budget->limit));
	json_object_object_add(row, "kept", json_object_new_boolean(result == BUDGET_KEPT));
	json_set_string(row, "result", results[result].name);
	if (budget->basis == BUDGET_LOWER_BOUND)
		json_object_object_add(row, "lower_bound", json_object_new_boolean(true));
	if (!budget_has_interval(budget))
		return;
	json_object_object_add(row, "estimate", json_object_new_boolean(true));
	json_object_object_add(row, "low", json_object_new_double(budget->interval.low));
	json_object_object_add(row, "high", json_object_new_double(budget->interval.high));
}

static bool print_budgets(const struct check_arguments *given, const GArray *budgets,
			  const struct profile *profile, int *exit_code, GError **error)
{
	g_autoptr(GString) text = g_string_new(NULL), xml = g_string_new(NULL),
			   notes = g_string_new(NULL);
	g_autoptr(json_object) root = json_object_new_object();
	json_object *rows = json_add_array(root, "budgets");
	const char *advice = "";
	enum budget_result worst = BUDGET_KEPT;
	struct junit junit;

	junit_begin(&junit, "tprof-vm check");
	report_header(text, profile);
	report_notes(notes, profile);
	for (guint i = 0; i < budgets->len; i++) {
		const struct budget *budget = &g_array_index(budgets, struct budget, i);
		enum budget_result result = budget_judge(budget);
		const char *own_advice = result == BUDGET_UNSURE ? budget_advice(profile) : "";
		g_autofree char *line = budget_describe(budget),
				*name = g_strndup(line, strcspn(line, ":"));
		g_autofree char *noted = g_strconcat(line, "\n", own_advice, notes->str, NULL);

		worst = MAX(worst, result);
		advice = *advice ? advice : own_advice;
		g_string_append_printf(text, "%-4s %s\n", results[result].label, line);
		junit_add(&junit, name, results[result].junit, line, noted);
		add_json_row(rows, budget);
	}
	g_string_append(text, advice);
	g_string_append(text, notes->str);
	junit_end(&junit, xml);
	json_set_string(root, "verdict", results[worst].verdict);
	json_set_string(root, "accel", profile->facts->accel);
	json_set_number(root, "lost", profile_lost(profile));
	json_object_object_add(root, "event", facts_event_json(profile->event));
	json_object_object_add(root, "notes",
			       json_object_get(json_get(profile->facts->json, "/notes")));
	if (given->json)
		json_print(g_string_truncate(text, 0), root);
	if ((given->junit && !cli_write(xml, given->junit, error)) || !cli_write(text, NULL, error))
		return false;
	*exit_code = results[worst].exit_code;
	return true;
}

static bool check_files(const struct check_arguments *given, const struct view *view,
			GError **error)
{
	OWNED(file_rule) files = view_files(view);

	file_rule_add_input(files, FILE_READ, "--budgets", given->budgets);
	return file_rule_add_output(files, FILE_WRITTEN, "standard output", "-", error) &&
	       file_rule_add_output(files, FILE_WRITTEN, "--junit", given->junit, error);
}

static bool run(struct cli_call *call, GError **error)
{
	struct check_arguments given = { 0 };
	OWNED_OPTIONS entries[] = {
		OPTION_TEXT("budgets", 'b', &given.budgets, "FILE",
			    "Lines such as 'vfs_read total 30%' or 'kmalloc calls 1000'"),
		OPTION_FLAG("json", 0, &given.json, "Write JSON"),
		OPTION_TEXT("junit", 0, &given.junit, "FILE", "Also write JUnit XML to FILE"),
		G_OPTION_ENTRY_NULL,
	};
	OWNED(view) view = view_new();
	g_autoptr(GArray) budgets = NULL;
	g_autofree char *text = NULL;
	OWNED(profile) profile = NULL;

	if (!cli_parse(call, entries, view->entries, error))
		return false;
	if (!given.budgets || g_strv_length(call->arguments) > 1)
		return fail(error, "check takes a file of budgets, and one recording\nFor example: "
				   "tprof-vm check --budgets budgets.txt");
	view->options.fold_copies = true;
	return (text = file_read_text(given.budgets, MIB, error)) &&
	       (budgets = budgets_parse(text, given.budgets, error)) &&
	       view_open(view, call->arguments, error) && check_files(&given, view, error) &&
	       fitness_check(view->recordings->pdata[0], error) &&
	       (profile = view_profile(view, error)) &&
	       budgets_measure(budgets, profile, view->recordings->pdata[0],
			       &view->options.selection, error) &&
	       print_budgets(&given, budgets, profile, &call->exit_code, error);
}

const struct cli_command cli_check = { "check", "--budgets FILE [FILE]",
				       "Check a recording against budgets for its functions", run };
