/* The keys are documented in docs/reports.md. Programs rely on them: only ever add. */
#include <math.h>

#include "base/text.h"
#include "host/profile/calls.h"
#include "host/profile/estimate.h"
#include "host/report/graph.h"
#include "host/report/report.h"
#include "host/report/trace.h"

#define SCHEMA 1

static void add_tally(json_object *object, const char *name, struct tally tally)
{
	g_autofree char *weight = g_strconcat(name, "_weight", NULL);

	json_set_number(object, name, tally.samples);
	json_set_number(object, weight, tally.weight);
}

void report_add_error(json_object *object, const char *name, const struct profile *profile,
		      uint64_t weight, uint64_t counted)
{
	g_autofree char *key = g_strconcat(name, "_error", NULL);
	double error = estimate_profile_error(profile, weight, counted);

	json_set_number(object, key, (uint64_t)MIN(round(error), (double)INT64_MAX));
}

void report_add_fields(json_object *object, const struct recording *recording,
		       const struct sample_row *sample)
{
	struct cursor fields = recording_fields(recording, sample);
	json_object *values = json_add_object(object, "fields");
	g_autoptr(GString) text = g_string_new(NULL);

	for (struct value value; value_next(&fields, &value);) {
		g_autofree char *name = text_escape(value.name);

		value_format(g_string_truncate(text, 0), &value);
		json_set_string(values, name, text->str);
	}
}

/* With its error, if @figures make it an estimate. */
static void add_figure(json_object *object, const char *name, struct tally tally,
		       const struct profile *profile, unsigned figures)
{
	add_tally(object, name, tally);
	if (estimate_is(profile, figures))
		report_add_error(object, name, profile, tally.weight, 0);
}

/* Copies those of @keys that @from has. */
static void copy(json_object *to, json_object *from, const char *const *keys)
{
	for (json_object *value; *keys; keys++)
		if ((value = json_object_object_get(from, *keys)))
			json_object_object_add(to, *keys, json_object_get(value));
}

static void add_stops(json_object *stacks, const uint64_t stops[UNWIND_STOP_COUNT])
{
	json_object *reasons;

	json_set_number(stacks, "complete", profile_count_stacks(stops).complete);
	json_set_number(stacks, "truncated", profile_count_stacks(stops).truncated);
	reasons = json_add_object(stacks, "reasons");
	for (enum unwind_stop stop = UNWIND_NONE + 1; stop < UNWIND_STOP_COUNT; stop++)
		if (stops[stop] && !unwind_is_complete(stop))
			json_set_number(reasons, unwind_stop_name(stop), stops[stop]);
}

static void add_run(json_object *root, const struct profile *profile)
{
	static const char *const of_run[] = { "kernel",	 "slide",  "vcpus",	"host",
					      "command", "end",	   "exit_code", "task_source",
					      "notes",	 "attach", "pauses",	"vm_exits",
					      "run",	 "clock",  NULL };
	static const char *const of_probes[] = { "functions", "hits", "cost_ns", "skipped", NULL };
	json_object *facts = profile->facts->json, *events, *losses;

	json_set_number(root, "schema", SCHEMA);
	json_object_object_add(root, "event", facts_event_json(profile->event));
	copy(root, facts, (const char *const[]){ "accel", NULL });
	events = json_add_array(root, "events");
	for (unsigned i = 0; i < profile->facts->event_count; i++)
		json_object_array_add(events, facts_event_json(&profile->facts->events[i]));
	copy(root, facts, of_run);
	if (profile->facts->has_probes)
		copy(json_add_object(root, "probes"), json_get(facts, "/probes"), of_probes);
	json_set_strings(root, "warnings", (char **)profile->warnings->pdata,
			 profile->warnings->len);
	json_set_number(root, "recordings", profile->recordings);
	json_set_number(root, "sampled_ns", profile->sampled_ns);
	json_set_number(root, "samples", profile->all.samples);
	json_set_number(root, "weight", profile->all.weight);
	if (estimate_is(profile, ESTIMATE_MODULES))
		report_add_error(root, "weight", profile, profile->all.weight, 0);
	estimate_list(root, profile->estimates);
	add_tally(root, "steal", profile->steal);
	json_set_number(root, "filtered_out", profile->passed_over.samples);
	json_set_number(root, "lost", profile_lost(profile));
	losses = json_add_object(root, "losses");
	for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
		json_set_number(losses, loss_name(loss), profile->losses[loss]);
	add_stops(json_add_object(root, "stacks"), profile->stops);
	add_stops(json_add_object(root, "user_stacks"), profile->user_stops);
	json_set_number(root, "kernel_samples", profile->states[SAMPLE_KERNEL].samples);
	json_set_number(root, "unresolved", profile->unknown.samples);
	add_figure(root, "irqs_off", profile->irqs_off, profile, ESTIMATE_CONTEXTS);
	json_set_number(root, "running_weight", profile_running_weight(profile));
}

static json_object *add_function(json_object *list, const struct profile_function *function)
{
	json_object *object = json_append_object(list);

	json_set_string(object, "name", function->name);
	if (function->symbol)
		json_set_string(object, "symbol", function->symbol);
	json_set_string(object, "module", function->module);
	if (function->inlined)
		json_object_object_add(object, "inlined", json_object_new_boolean(true));
	return object;
}

static void add_calls(json_object *object, const struct profile_function *function)
{
	g_autoptr(GList) callers = calls_callers(function);
	json_object *list = json_add_array(object, "called_by");

	json_set_number(object, "calls", function->calls);
	for (const GList *item = callers; item; item = item->next) {
		const struct caller *caller = item->data;
		json_object *row;

		if (caller->has_copy) {
			json_append_string(json_get(object, "/inlined_in") ?:
						   json_add_array(object, "inlined_in"),
					   caller->name);
			continue;
		}
		row = json_append_object(list);
		json_set_string(row, "name", caller->name);
		json_set_string(row, "module", caller->module);
		json_set_number(row, "calls", caller->calls);
	}
}

static void add_functions(json_object *list, const struct profile *profile)
{
	for (guint i = 0; i < profile->functions->len; i++) {
		const struct profile_function *function = profile->functions->pdata[i];
		json_object *object = add_function(list, function);

		if (function->aliases && *function->aliases)
			json_set_strings(object, "aliases", function->aliases,
					 g_strv_length(function->aliases));
		add_figure(object, "self", function->self, profile, ESTIMATE_SELF);
		add_tally(object, "total", function->total);
		if (estimate_is(profile, ESTIMATE_STACKS))
			report_add_error(object, "total", profile, function->total.weight,
					 estimate_counted(profile, function->self.weight));
		add_figure(object, "irqs_off", function->irqs_off, profile,
			   ESTIMATE_SELF | ESTIMATE_CONTEXTS);
		if (function->callers)
			add_calls(object, function);
	}
}

static void add_groups(json_object *list, const struct profile *profile, unsigned figures)
{
	for (guint i = 0; i < profile->groups->len; i++) {
		const struct profile_group *group = profile->groups->pdata[i];

		json_set_string(group->details, "name", group->name);
		add_figure(group->details, "self", group->self, profile, figures);
		add_figure(group->details, "irqs_off", group->irqs_off, profile,
			   figures | ESTIMATE_CONTEXTS);
		json_object_array_add(list, json_object_get(group->details));
	}
}

static void add_initcalls(json_object *list, const struct profile *profile)
{
	OWNED(row_table) initcalls = boot_initcalls(profile);

	for (guint i = 0; i < initcalls->rows->len; i++) {
		const struct initcall *row = initcalls->rows->pdata[i];

		add_figure(add_function(list, row->function), "total", row->total, profile,
			   ESTIMATE_STACKS);
	}
}

static void add_children(json_object *list, const struct profile *profile,
			 const struct calltree *tree, uint32_t parent, bool inverted)
{
	for (uint32_t index = calltree_node(tree, parent)->first_child; index;
	     index = calltree_node(tree, index)->next_sibling) {
		const struct call_node *node = calltree_node(tree, index);
		json_object *object = add_function(list, node->function);

		if (!inverted)
			add_figure(object, "self", node->self, profile, ESTIMATE_STACKS);
		add_figure(object, "total", node->total, profile, ESTIMATE_STACKS);
		add_children(json_add_array(object, inverted ? "callers" : "children"), profile,
			     tree, index, inverted);
	}
}

void report_json(GString *out, const struct profile *profile, const struct report_options *options)
{
	g_autoptr(json_object) root = json_object_new_object();
	struct calltree callers, callees;

	add_run(root, profile);
	add_functions(json_add_array(root, "functions"), profile);
	if (options->grouping) {
		json_set_string(root, "sort", options->grouping->name);
		add_groups(json_add_array(root, "groups"), profile,
			   estimate_grouping(options->grouping));
	}
	if (options->boot)
		add_initcalls(json_add_array(root, "initcalls"), profile);
	if (options->paths)
		exact_paths_json(json_add_array(root, "paths"), profile, options->paths);
	if (options->trace)
		trace_json(json_add_array(root, "trace"), options->trace);
	if (options->sharing)
		sharing_json(json_add_object(root, "sharing"), options->sharing);
	if (options->durations)
		latency_json(json_add_array(root, "latency"), options->durations);
	if (options->graph)
		graph_json(json_add_array(root, "graph"), options->graph);
	if (options->tree)
		add_children(json_add_array(root, "tree"), profile, &profile->tree, 0, false);
	if (options->callers) {
		calltree_invert(&profile->tree, profile_function_is, options->callers, &callers);
		add_children(json_add_array(root, "callers"), profile, &callers, 0, true);
		calltree_clear(&callers);
	}
	if (options->callees) {
		calltree_descend(&profile->tree, profile_function_is, options->callees, &callees);
		add_children(json_add_array(root, "callees"), profile, &callees, 0, false);
		calltree_clear(&callees);
	}
	json_print(out, root);
}
