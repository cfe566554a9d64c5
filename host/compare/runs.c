#include "host/compare/runs.h"

#include <inttypes.h>

#include "host/compare/rank.h"
#include "x86/error.h"

static void clear_costs(void *costs)
{
	g_array_unref(((struct run_costs *)costs)->functions);
}

struct runs *runs_new(const struct profile_options *options, bool force)
{
	struct runs *runs = g_new0(struct runs, 1);

	runs->options = *options;
	runs->options.fold_copies = true;
	runs->force = force;
	runs->exact = true;
	runs->warnings = g_ptr_array_new_with_free_func(g_free);
	runs->names = profile_new();
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		runs->paths[side] = g_ptr_array_new_with_free_func(g_free);
		runs->costs[side] = g_array_new(false, false, sizeof(struct run_costs));
		g_array_set_clear_func(runs->costs[side], clear_costs);
		runs->path_costs[side] = g_array_new(false, true, sizeof(double));
	}
	return runs;
}

void runs_free(struct runs *runs)
{
	if (!runs)
		return;
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		g_ptr_array_unref(runs->paths[side]);
		g_array_unref(runs->costs[side]);
		g_array_unref(runs->path_costs[side]);
		json_object_put(runs->infos[side]);
	}
	g_ptr_array_unref(runs->warnings);
	profile_free(runs->names);
	g_free(runs);
}

/* @text is taken over, and is said once. */
static void warn(struct runs *runs, char *text)
{
	if (g_ptr_array_find_with_equal_func(runs->warnings, text, g_str_equal, NULL))
		g_free(text);
	else
		g_ptr_array_add(runs->warnings, text);
}

bool runs_check_ending(const struct recording *recording, GError **error)
{
	const char *end = info_string(recording->info, "/end");
	uint64_t code = info_number(recording->info, "/exit_code");

	if (recording->damage)
		return fail(error, "%s\nPart of a run cannot be judged: record it again.",
			    recording->damage);
	if (code)
		return fail(error,
			    "the command of '%s' exited with code %" PRIu64
			    "\nA run that failed cannot be judged.",
			    recording->path, code);
	if (info_ended_badly(recording->info) ||
	    (info_get(recording->info, "/command") && strcmp(end, "command") != 0 &&
	     strcmp(end, "duration") != 0))
		return fail(error,
			    "the run of '%s' did not finish: it ended by %s\nA run that failed "
			    "cannot be judged.",
			    recording->path, end);
	return true;
}

static bool check_alike(struct runs *runs, const char *what, const char *first, const char *next,
			const char *path, GError **error)
{
	if (strcmp(first, next) == 0)
		return true;
	if (!runs->force)
		return fail(error,
			    "'%s' was made with the %s '%s', and the others with '%s'\n"
			    "Their costs do not compare. --force compares them all the same.",
			    path, what, next, first);
	warn(runs,
	     g_strdup_printf("forced: the runs mix the %s '%s' with '%s'", what, first, next));
	return true;
}

static bool lasted_a_set_time(const struct profile *profile)
{
	return strcmp(info_string(profile->info, "/end"), "duration") == 0 ||
	       info_get(profile->info, "/attach");
}

static void check_exact(struct runs *runs, const struct profile *profile)
{
	const char *cause = info_string(profile->info, "/unrepeatable");

	if (*cause)
		warn(runs,
		     g_strdup_printf("the counts do not repeat exactly, and so need more runs: %s",
				     cause));
	runs->exact &= profile_is_of(profile, EVENT_TCG_INSTRUCTIONS) && !*cause &&
		       !lasted_a_set_time(profile);
}

static bool check_run(struct runs *runs, enum side side, const struct profile *profile,
		      const char *path, GError **error)
{
	json_object *first = runs->infos[SIDE_BASE] ?: runs->infos[SIDE_NEW] ?: profile->info;
	json_object *own = runs->infos[side] ?: profile->info;

	if (!profile->all.samples)
		return fail(error, "'%s' has no samples%s", path,
			    profile->passed_over ? " that pass the filters" : "");
	check_exact(runs, profile);
	if (lasted_a_set_time(profile))
		warn(runs, g_strdup("some runs lasted a set time, so their costs compare only if "
				    "they did the same work in it"));
	runs->event = runs->event ?: profile->event;
	runs->infos[side] = runs->infos[side] ?: json_object_get(profile->info);
	if (strcmp(info_string(own, "/kernel/build_id"),
		   info_string(profile->info, "/kernel/build_id")) != 0)
		warn(runs, g_strdup_printf("the %s runs are not all of one kernel build",
					   side == SIDE_BASE ? "base" : "new"));
	if (!json_object_equal(info_get(first, "/command"), info_get(profile->info, "/command")))
		warn(runs, g_strdup("the runs are not all of one command"));
	if (info_number(first, "/vcpus") != info_number(profile->info, "/vcpus"))
		warn(runs, g_strdup("the runs differ in their number of vCPUs"));
	return check_alike(runs, "event", info_string(runs->event, "/used"),
			   info_string(profile->event, "/used"), path, error) &&
	       check_alike(runs, "accelerator", info_string(first, "/accel"),
			   info_string(profile->info, "/accel"), path, error) &&
	       (profile_is_of(profile, EVENT_TCG_INSTRUCTIONS) ||
		check_alike(runs, "CPU", info_string(first, "/host/cpu"),
			    info_string(profile->info, "/host/cpu"), path, error));
}

static struct profile_function *shared(struct runs *runs, const struct profile_function *function)
{
	return profile_function(runs->names, function->key, function->module, function->name);
}

static struct run_costs function_costs(struct runs *runs, const struct profile *profile)
{
	struct run_costs costs = { .functions = g_array_new(false, true, sizeof(struct cost)) };

	for (guint i = 0; i < profile->functions->len; i++) {
		const struct profile_function *function = profile->functions->pdata[i];
		uint32_t id = shared(runs, function)->id;

		if (function->kind == FUNCTION_WAITING)
			continue;
		if (id >= costs.functions->len)
			g_array_set_size(costs.functions, id + 1);
		g_array_index(costs.functions, struct cost, id) =
			(struct cost){ (double)function->self.weight,
				       (double)function->total.weight };
		costs.total += (double)function->self.weight;
	}
	return costs;
}

static void add_paths(struct runs *runs, enum side side, const struct calltree *tree)
{
	g_autofree uint32_t *nodes = g_new0(uint32_t, tree->nodes->len);

	for (uint32_t i = 1; i < tree->nodes->len; i++) {
		const struct call_node *node = calltree_node(tree, i);

		nodes[i] = calltree_child(&runs->names->tree, nodes[node->parent],
					  shared(runs, node->function));
		if (nodes[i] >= runs->path_costs[side]->len)
			g_array_set_size(runs->path_costs[side], nodes[i] + 1);
		g_array_index(runs->path_costs[side], double, nodes[i]) +=
			(double)node->self.weight;
		runs->has_stacks |= node->parent != 0;
	}
}

static bool add_file(struct profile *profile, const struct runs *runs, const char *path,
		     GError **error)
{
	OWNED(recording) recording = recording_open(path, error);

	return recording && profile_add(profile, recording, &runs->options, error);
}

bool runs_add(struct runs *runs, enum side side, const char *path, GError **error)
{
	OWNED(recording) recording = recording_open(path, error);
	OWNED(profile) profile = profile_new();
	struct run_costs costs;

	if (runs_count(runs, side) == RANK_MAX_RUNS)
		return fail(error, "a side has more than %d runs", RANK_MAX_RUNS);
	if (!recording || !runs_check_ending(recording, error) ||
	    !profile_add(profile, recording, &runs->options, error) ||
	    !check_run(runs, side, profile, path, error))
		return false;
	profile_finish(profile);
	costs = function_costs(runs, profile);
	g_array_append_val(runs->costs[side], costs);
	g_ptr_array_add(runs->paths[side], g_strdup(path));
	add_paths(runs, side, &profile->tree);
	runs->samples += profile->all.samples;
	runs->lost += profile_lost(profile);
	runs->truncated += profile_truncated_stacks(profile);
	runs->unresolved += profile->unknown.samples;
	runs->sample_weight = profile_is_of(profile, EVENT_TCG_INSTRUCTIONS) ?
				      1 :
				      (double)profile->all.weight / (double)profile->all.samples;
	return true;
}

double runs_path_cost(const struct runs *runs, enum side side, uint32_t node)
{
	const GArray *costs = runs->path_costs[side];

	return node < costs->len ? g_array_index(costs, double, node) / runs_count(runs, side) : 0;
}

struct profile *runs_profile(const struct runs *runs, enum side side, GError **error)
{
	OWNED(profile) profile = profile_new();

	for (guint i = 0; i < runs->paths[side]->len; i++)
		if (!add_file(profile, runs, runs->paths[side]->pdata[i], error))
			return NULL;
	profile_finish(profile);
	return g_steal_pointer(&profile);
}
