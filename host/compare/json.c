/* The keys are documented in docs/ci.md. Programs rely on them: only ever add. */
#include <math.h>

#include "host/compare/summary.h"
#include "host/profile/estimate.h"

static void set_real(json_object *object, const char *key, double value)
{
	json_object_object_add(object, key, isfinite(value) ? json_object_new_double(value) : NULL);
}

static void add_change(json_object *object, const struct change *change)
{
	set_real(object, "change", change_relative(change));
	set_real(object, "low", change->low / change->whole);
	set_real(object, "high", change->high / change->whole);
	set_real(object, "base", change->base);
	set_real(object, "added", change->added);
}

static void add_function(json_object *list, const struct runs *runs,
			 const struct function_change *row)
{
	static const char *const findings[] = { "none", "regression", "unsure", "moved",
						"improvement" };
	json_object *object = json_append_object(list), *inclusive;

	json_set_string(object, "name", row->function->name);
	json_set_string(object, "module", row->function->module);
	add_change(object, &row->own);
	inclusive = json_add_object(object, "inclusive");
	add_change(inclusive, &row->inclusive);
	if (runs->estimates)
		json_object_object_add(inclusive, "estimate", json_object_new_boolean(true));
	json_set_string(object, "finding", findings[row->finding]);
	if (row->path)
		profile_list_path(json_add_array(object, "path"), &runs->names->tree, row->path);
}

static void add_wait(json_object *object, const struct longer_wait *wait)
{
	json_set_string(object, "name", wait->function->name);
	json_set_string(object, "module", wait->function->module);
	set_real(object, "base_ns", wait->base_ns);
	set_real(object, "added_ns", wait->added_ns);
	profile_list_path(json_add_array(object, "path"), wait->tree, wait->path);
}

static void add_sum(json_object *list, const char *name, const struct sum_change *sum)
{
	json_object *object = json_append_object(list);

	json_set_string(object, "name", name);
	add_change(object, &sum->change);
}

/* A wait that is a regression comes first, with the change of the elapsed time. */
static void add_elapsed(json_object *root, json_object *regressions, const struct verdict *verdict)
{
	json_object *elapsed = json_add_object(root, "elapsed");

	add_change(elapsed, &verdict->elapsed.change);
	if (verdict->waits_longer)
		add_sum(regressions, "[elapsed]", &verdict->elapsed);
	if (!verdict->wait.function)
		return;
	add_wait(json_add_object(elapsed, "wait"), &verdict->wait);
	add_wait(json_object_array_get_idx(regressions, 0), &verdict->wait);
}

static void add_transfers(json_object *object, const struct transfers_change *change)
{
	json_object *members = json_add_array(object, "members");

	set_real(object, "base_cycles", change->base_cycles);
	set_real(object, "added_cycles", change->added_cycles);
	json_object_object_add(object, "layout_alone", json_object_new_boolean(change->is_layout));
	for (unsigned i = 0; i < change->count; i++) {
		const struct member_change *member = &change->members[i];
		json_object *row = json_append_object(members);

		json_set_string(row, "name", member->name);
		json_set_string(row, "sharing", member->kind);
		json_set_string(row, "with", member->rival);
		set_real(row, "base_cycles", member->base_cycles);
		set_real(row, "added_cycles", member->added_cycles);
	}
}

static void add_side(json_object *object, const struct runs *runs, enum side side)
{
	json_set_strings(object, "recordings", (char **)runs->paths[side]->pdata,
			 runs->paths[side]->len);
	json_set_number(object, "runs", runs_count(runs, side));
	json_object_object_add(object, "kernel",
			       json_object_get(json_get(runs->facts[side]->json, "/kernel")));
}

static void add_runs(json_object *root, const struct runs *runs)
{
	json_set_strings(root, "warnings", (char **)runs->warnings->pdata, runs->warnings->len);
	json_set_string(root, "accel", runs->facts[SIDE_BASE]->accel);
	if (runs->percentile)
		set_real(root, "percentile", runs->percentile);
	json_object_object_add(root, "event", facts_event_json(runs->event));
	add_side(json_add_object(root, "base"), runs, SIDE_BASE);
	add_side(json_add_object(root, "new"), runs, SIDE_NEW);
	estimate_list(root, runs->estimates);
	json_set_number(root, "samples", runs->samples);
	json_set_number(root, "lost", runs->lost);
	json_set_number(root, "truncated", runs->truncated);
	json_set_number(root, "unresolved", runs->unresolved);
}

void summary_json(GString *out, const struct runs *runs, const struct verdict *verdict)
{
	g_autoptr(json_object) root = json_object_new_object();
	json_object *regressions, *functions, *appeared, *vanished;

	json_set_number(root, "schema", 1);
	json_set_string(root, "verdict", verdict_name(verdict->kind));
	regressions = json_add_array(root, "regressions");
	set_real(root, "threshold", verdict->threshold);
	set_real(root, "detectable", verdict->total.detectable);
	add_change(json_add_object(root, "total"), &verdict->total.change);
	if (runs_judge_elapsed(runs))
		add_elapsed(root, regressions, verdict);
	if (verdict->transfers.count)
		add_transfers(json_add_object(root, "transfers"), &verdict->transfers);
	json_set_number(root, "wild_runs", MAX(verdict->total.wild, verdict->elapsed.wild));
	if (verdict->work.is_unequal)
		set_real(root, "unequal_work", verdict->work.change);
	add_runs(root, runs);
	appeared = json_add_array(root, "appeared");
	vanished = json_add_array(root, "vanished");
	functions = json_add_array(root, "functions");
	for (guint i = 0; i < verdict->functions->len; i++) {
		const struct function_change *row = verdict_function(verdict, i);

		add_function(functions, runs, row);
		if (row->finding == FINDING_REGRESSION)
			add_function(regressions, runs, row);
		if (row->appeared || row->vanished)
			json_append_string(row->appeared ? appeared : vanished,
					   row->function->name);
	}
	if (verdict->total.regressed && !json_object_array_length(regressions))
		add_sum(regressions, "[total]", &verdict->total);
	if (verdict->elapsed.regressed && !json_object_array_length(regressions))
		add_sum(regressions, "[elapsed]", &verdict->elapsed);
	json_print(out, root);
}
