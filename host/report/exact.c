/* Views of what is counted and not sampled, and of whole paths. */
#include "base/sorted.h"
#include "base/text.h"
#include "host/profile/calls.h"
#include "host/profile/estimate.h"
#include "host/report/report.h"

#define CALLERS_SHOWN 3
#define FRAMES_SHOWN 7
#define MAX_KIND_WIDTH 160

static int compare_calls(const void *left, const void *right)
{
	const struct profile_function *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(b->calls, a->calls) ?: strcmp(a->name, b->name);
}

static void append_callers(GString *out, const struct profile_function *function, bool all)
{
	g_autoptr(GList) callers = calls_callers(function);
	unsigned shown = 0;

	for (const GList *item = callers; item && (all || shown < CALLERS_SHOWN);
	     item = item->next, shown++) {
		const struct caller *caller = item->data;

		if (caller->has_copy)
			g_string_append_printf(out, "%13s    not counted: inlined in %s\n", "",
					       caller->name);
		else
			g_string_append_printf(out, "%13s    %s from %s\n", "",
					       text_count(caller->calls).text, caller->name);
	}
}

void exact_calls_table(GString *out, const struct profile *profile, unsigned limit)
{
	g_autoptr(GPtrArray) rows = g_ptr_array_new();

	for (guint i = 0; i < profile->functions->len; i++)
		if (((const struct profile_function *)profile->functions->pdata[i])->callers)
			g_ptr_array_add(rows, profile->functions->pdata[i]);
	g_ptr_array_sort(rows, compare_calls);
	g_string_append(out, "        calls  function, then its callers\n");
	for (guint i = 0; i < report_shown(rows, limit); i++) {
		const struct profile_function *function = rows->pdata[i];
		struct text_count calls = text_count(function->calls);

		g_string_append_printf(out, "%*s%s%s  ", (int)(12 - MIN(strlen(calls.text), 12)),
				       "", calls_are_lower_bound(function) ? "≥" : " ", calls.text);
		report_function(out, function);
		append_callers(out, function, !limit);
	}
	report_more(out, 15, rows->len - report_shown(rows, limit));
}

void exact_exits_table(GString *out, const struct profile *profile)
{
	json_object *counts = profile->facts->vm_exits;
	struct json_object_iter member;

	if (!counts || !json_object_object_length(counts))
		return;
	g_string_append_printf(out,
			       "\n        count  KVM's own counters%s, with the exits that never "
			       "reach the VMM\n",
			       profile->passed_over.samples ? " for the whole run" : "");
	json_object_object_foreachC (counts, member)
		if (json_object_get_uint64(member.val))
			text_append_escaped(out, "%13s  %s\n",
					    text_count(json_object_get_uint64(member.val)).text,
					    member.key);
}

static void append_amount(GString *out, const struct profile *profile, uint64_t weight)
{
	double per_ms = profile_weight_per_second(profile) / 1000;

	if (per_ms > 0)
		g_string_append_printf(out, "%9.*f ms", (double)weight < per_ms ? 3 : 1,
				       (double)weight / per_ms);
	else
		g_string_append_printf(out, "%12s", text_count(weight).text);
}

/* Every sleep ends in the scheduler, which tells no two apart. */
static uint32_t skip_scheduler(const struct calltree *tree, uint32_t index)
{
	for (const struct call_node *node; (node = calltree_node(tree, index))->parent;
	     index = node->parent)
		if (!g_str_has_prefix(node->function->name, "finish_task_switch") &&
		    strcmp(node->function->name, "__schedule") != 0 &&
		    strcmp(node->function->name, "schedule") != 0)
			break;
	return index;
}

static int kind_width(const struct paths *paths, unsigned limit)
{
	size_t width = paths->kind_name ? strlen(paths->kind_name) + 2 : 0;

	for (guint i = 0; width && i < report_shown(paths->paths, limit); i++)
		width = MAX(width, strlen(((const struct path *)paths->paths->pdata[i])->kind) + 2);
	return (int)MIN(width, MAX_KIND_WIDTH);
}

void exact_paths_table(GString *out, const struct profile *profile, const struct paths *paths,
		       unsigned limit)
{
	const struct calltree *tree = &paths->names->tree;
	bool asleep = paths->kind == PATHS_ASLEEP;
	const char *off = paths->kind == PATHS_IRQS_OFF ? "interrupts" : "preemption";
	char mark = estimate_mark(profile, ESTIMATE_STACKS);
	int width = kind_width(paths, limit);

	g_string_append_printf(out, " %cshare      %ctotal%10s    %clongest  %-*s", mark, mark,
			       asleep ? "times" : "samples", mark, width, paths->kind_name ?: "");
	if (asleep)
		g_string_append(out, "task: path\n");
	else
		g_string_append_printf(out, "path with %s off\n", off);
	for (guint i = 0; i < report_shown(paths->paths, limit); i++) {
		const struct path *path = paths->paths->pdata[i];
		uint32_t index = asleep ? skip_scheduler(tree, path->node) : path->node;
		g_autofree char *frames = profile_path_text(tree, index, FRAMES_SHOWN);

		g_string_append_printf(out, "%6.1f%%",
				       text_percent(path->all.weight, profile->all.weight));
		append_amount(out, profile, path->all.weight);
		g_string_append_printf(out, "%10s", text_count(path->all.samples).text);
		append_amount(out, profile, path->longest.weight);
		g_string_append_printf(out, "  %-*s%s%s%s\n", width, path->kind, path->task,
				       *path->task ? ": " : "", frames);
	}
	if (!paths->paths->len && !asleep)
		g_string_append_printf(out, "No sample was taken with %s off.\n", off);
}

void exact_paths_json(json_object *list, const struct profile *profile, const struct paths *paths)
{
	for (guint i = 0; i < paths->paths->len; i++) {
		const struct path *path = paths->paths->pdata[i];
		json_object *row = json_append_object(list);

		json_set_string(row, "task", *path->task ? path->task : NULL);
		json_set_string(row, "kind", *path->kind ? path->kind : NULL);
		profile_list_path(json_add_array(row, "frames"), &paths->names->tree, path->node);
		json_set_number(row, "samples", path->all.samples);
		json_set_number(row, "weight", path->all.weight);
		json_set_number(row, "longest", path->longest.samples);
		json_set_number(row, "longest_weight", path->longest.weight);
		if (!estimate_is(profile, ESTIMATE_STACKS))
			continue;
		report_add_error(row, "weight", profile, path->all.weight, 0);
		report_add_error(row, "longest", profile, path->longest.weight, 0);
	}
}
