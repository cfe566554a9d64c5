#include "base/text.h"
#include "host/profile/estimate.h"
#include "host/report/report.h"
#include "host/report/trace.h"

void report_function(GString *out, const struct profile_function *function)
{
	g_string_append(out, function->name);
	if (function->inlined)
		g_string_append(out, " (inlined)");
	if (strcmp(function->module, "vmlinux") != 0 &&
	    strcmp(function->module, function->name) != 0)
		g_string_append_printf(out, function->module[0] == '[' ? " %s" : " [%s]",
				       function->module);
	g_string_append_c(out, '\n');
}

void report_more(GString *out, int indent, uint64_t count)
{
	if (count)
		g_string_append_printf(out, "%*s… and %s more\n", indent, "",
				       text_count(count).text);
}

static void append_function_row(GString *out, uint64_t all, const struct profile_function *function)
{
	text_append_share(out, 7, function->self.weight, all);
	text_append_share(out, 8, function->total.weight, all);
	text_append_share(out, 10, function->irqs_off.weight, all);
	report_function(g_string_append(out, "  "), function);
}

static void append_group_row(GString *out, uint64_t all, const struct profile_group *group)
{
	text_append_share(out, 7, group->self.weight, all);
	g_string_append_printf(out, "%10s", text_count(group->self.samples).text);
	text_append_share(out, 10, group->irqs_off.weight, all);
	g_string_append_printf(out, "  %s\n", group->name);
}

void report_table(GString *out, const struct profile *profile, const struct report_options *options)
{
	const GPtrArray *rows = options->grouping ? profile->groups : profile->functions;
	guint shown = report_shown(rows, options->limit);
	unsigned figures = estimate_grouping(options->grouping);
	char self = estimate_mark(profile, figures);
	char irqs_off = estimate_mark(profile, figures | ESTIMATE_CONTEXTS);

	if (!options->grouping && (profile->traits & TRAIT_CALLS))
		return exact_calls_table(out, profile, options->limit);
	if (options->grouping)
		g_string_append_printf(out, "  %cself   samples %cirqs off  %s\n", self, irqs_off,
				       options->grouping->name);
	else
		g_string_append_printf(out, "  %cself  %ctotal %cirqs off  function\n", self,
				       estimate_mark(profile, ESTIMATE_STACKS), irqs_off);
	for (guint i = 0; i < shown; i++) {
		if (options->grouping)
			append_group_row(out, profile->all.weight, rows->pdata[i]);
		else
			append_function_row(out, profile->all.weight, rows->pdata[i]);
	}
	report_more(out, 27, rows->len - shown);
}

struct tree_view {
	GString *out;
	const struct profile *profile;
	const struct calltree *tree;
	double min_percent;
	bool inverted;
	GString *indent;
};

static uint32_t if_shown(const struct tree_view *view, uint32_t index)
{
	uint64_t weight = calltree_node(view->tree, index)->total.weight;

	return text_percent(weight, view->profile->all.weight) >= view->min_percent ? index : 0;
}

static void append_node(const struct tree_view *view, const struct call_node *node,
			const char *branch)
{
	text_append_share(view->out, 7, node->total.weight, view->profile->all.weight);
	if (!view->inverted)
		text_append_share(view->out, 8, node->self.weight, view->profile->all.weight);
	g_string_append_printf(view->out, "  %s%s", view->indent->str, branch);
	report_function(view->out, node->function);
}

/* Only a fork indents, so that deep kernel stacks stay on the screen. */
static void append_children(const struct tree_view *view, uint32_t parent)
{
	uint32_t first = if_shown(view, calltree_node(view->tree, parent)->first_child);
	size_t indent = view->indent->len;

	for (uint32_t index = first, next; index; index = next) {
		const struct call_node *node = calltree_node(view->tree, index);
		bool forks;

		next = if_shown(view, node->next_sibling);
		forks = !parent || next || index != first;
		append_node(view, node, !forks ? "" : next ? "├ " : "└ ");
		g_string_append(view->indent, !forks ? "" : next ? "│ " : "  ");
		append_children(view, index);
		g_string_truncate(view->indent, indent);
	}
}

static void append_tree(GString *out, const struct profile *profile, const struct calltree *tree,
			double min_percent, bool inverted)
{
	g_autoptr(GString) indent = g_string_new(NULL);

	append_children(&(struct tree_view){ out, profile, tree, min_percent, inverted, indent },
			0);
}

/* Here --min-percent is relative to the function's own total. Clears @tree. */
static void append_neighbours(GString *out, const struct profile *profile, struct calltree *tree,
			      const struct report_options *options, bool inverted)
{
	double share =
		text_percent(calltree_node(tree, 0)->total.weight, profile->all.weight) / 100;
	char mark = estimate_mark(profile, ESTIMATE_STACKS);

	if (inverted)
		g_string_append_printf(out, "\n %ctotal  function, then its callers\n", mark);
	else
		g_string_append_printf(out, "\n %ctotal   %cself  function, then what it calls\n",
				       mark, mark);
	append_tree(out, profile, tree, options->min_percent * share, inverted);
	calltree_clear(tree);
}

void report_text(GString *out, const struct profile *profile, const struct report_options *options)
{
	struct calltree tree;

	report_header(out, profile);
	if (options->trace)
		trace_other_events(out, options->trace);
	/* record has printed the note on the emulator, and the header names the accelerator. */
	for (char **note = profile->facts->notes; *note; note++)
		if (!g_str_has_prefix(*note, FACTS_EMULATOR_NOTE))
			report_paragraph(out, "Note: ", *note);
	if (options->trace) {
		g_string_append_c(out, '\n');
		trace_text(out, options->trace);
	}
	if (!profile->all.samples && !(profile->traits & TRAIT_CALLS))
		return;
	if (options->sharing) {
		g_string_append_c(out, '\n');
		sharing_text(out, options->sharing, options->limit);
	}
	if (options->paths) {
		g_string_append_c(out, '\n');
		exact_paths_table(out, profile, options->paths, options->limit);
	}
	if (options->flat) {
		g_string_append_c(out, '\n');
		report_table(out, profile, options);
	}
	if (options->flat && (profile->traits & TRAIT_EXITS))
		exact_exits_table(out, profile);
	if (options->boot)
		boot_table(out, profile, options->limit);
	if (options->tree) {
		char mark = estimate_mark(profile, ESTIMATE_STACKS);

		g_string_append_printf(out, "\n %ctotal   %cself  call tree, down to %g%%\n", mark,
				       mark, options->min_percent);
		append_tree(out, profile, &profile->tree, options->min_percent, false);
	}
	if (options->callers) {
		calltree_invert(&profile->tree, profile_function_is, options->callers, &tree);
		append_neighbours(out, profile, &tree, options, true);
	}
	if (options->callees) {
		calltree_descend(&profile->tree, profile_function_is, options->callees, &tree);
		append_neighbours(out, profile, &tree, options, false);
	}
}
