#include "host/compare/runs.h"

#include "base/error.h"
#include "base/text.h"
#include "host/compare/fitness.h"
#include "host/compare/names.h"
#include "host/compare/rank.h"
#include "host/profile/durations.h"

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
	runs->options.unnamed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	runs->repeat = runs->has_elapsed = true;
	runs->warnings = g_ptr_array_new_with_free_func(g_free);
	runs->kernel_warnings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	runs->names = profile_new();
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		runs->paths[side] = g_ptr_array_new_with_free_func(g_free);
		runs->costs[side] = g_array_new(false, false, sizeof(struct run_costs));
		g_array_set_clear_func(runs->costs[side], clear_costs);
		runs->path_costs[side] = g_array_new(false, true, sizeof(double));
		runs->code_names[side] = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
							       (GDestroyNotify)g_hash_table_unref);
	}
	return runs;
}

struct runs *runs_new_for_event(const struct runs *runs, const char *event)
{
	struct profile_options options = runs->options;

	options.selection.event = event;
	return runs_new(&options, runs->force);
}

void runs_free(struct runs *runs)
{
	if (!runs)
		return;
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		g_ptr_array_unref(runs->paths[side]);
		g_array_unref(runs->costs[side]);
		g_array_unref(runs->path_costs[side]);
		run_facts_free(runs->facts[side]);
		g_hash_table_unref(runs->code_names[side]);
	}
	g_ptr_array_unref(runs->warnings);
	g_hash_table_unref(runs->kernel_warnings);
	profile_free(runs->names);
	g_hash_table_unref(runs->options.unnamed);
	g_free(runs);
}

void runs_warn(struct runs *runs, const char *format, ...)
{
	char *text = TEXT_OF_ARGUMENTS(format);

	if (g_ptr_array_find_with_equal_func(runs->warnings, text, g_str_equal, NULL))
		g_free(text);
	else
		g_ptr_array_add(runs->warnings, text);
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
	runs_warn(runs, "forced: the runs mix the %s '%s' with '%s'", what, first, next);
	return true;
}

/* A warning that returns in each run of a side, with another time or pid, is passed on once. */
static void check_kernel_warning(struct runs *runs, enum side side, const struct profile *profile,
				 const char *path)
{
	g_autofree char *warning = fitness_kernel_warning(profile->facts);
	char *key = warning ? g_strconcat(runs_side_name(side), warning, NULL) : NULL;

	if (key && g_hash_table_add(runs->kernel_warnings, g_strdelimit(key, G_CSET_DIGITS, '0')))
		runs_warn(runs, "in the %s run '%s', %s", runs_side_name(side), path, warning);
}

static void describe_event(struct runs *runs, const struct profile *profile)
{
	const char *used = profile->event->used;

	runs->event = profile->event;
	runs->traits = profile->traits;
	runs->estimates = profile->estimates;
	runs->weight_per_second = profile_weight_per_second(profile);
	runs->counts_all_code =
		!(runs->traits & TRAIT_HITS) &&
		(runs->weight_per_second > 0 ||
		 g_regex_match_simple("(cycles|instructions)(:|$)", used, G_REGEX_RAW, 0));
}

static const char *model_of(unsigned traits)
{
	return (traits & (TRAIT_MODELLED | TRAIT_EXACT_SELF)) == TRAIT_MODELLED ?
		       "of an earlier release" :
		       "of this release";
}

static bool check_run(struct runs *runs, enum side side, const struct profile *profile,
		      const char *path, GError **error)
{
	const struct run_facts *own = runs->facts[side] ?: profile->facts;
	const struct run_facts *first = runs->facts[SIDE_BASE] ?: (runs->facts[SIDE_NEW] ?: own);

	/* No samples is a valid result for waits, since a boot may have none. */
	if (!profile->all.samples && !(profile->traits & TRAIT_WAITS))
		return fail(error, "'%s' has no samples%s", path,
			    profile->passed_over.samples ? " that pass the filters" : "");
	if (profile->all.samples && !runs_busy(profile).samples)
		return fail(error,
			    "'%s' has only idle and stolen time, which is no cost\nGive the "
			    "command more work.",
			    path);
	check_kernel_warning(runs, side, profile, path);
	if (*profile->facts->unrepeatable)
		runs_warn(runs, "the counts do not repeat exactly, and so need more runs: %s",
			  profile->facts->unrepeatable);
	runs->repeat &= fitness_repeats(profile->facts, profile->traits);
	runs->lasted_a_set_time |= profile->facts->lasted_a_set_time;
	if (profile->facts->lasted_a_set_time)
		runs_warn(runs, "some runs lasted a set time, so their costs compare only if they "
				"did the same work in it");
	if (!runs->event)
		describe_event(runs, profile);
	runs->facts[side] = runs->facts[side] ?: run_facts_ref(profile->facts);
	if (strcmp(own->kernel.build_id, profile->facts->kernel.build_id) != 0)
		runs_warn(runs, "the %s runs are not all of one kernel build",
			  runs_side_name(side));
	if (!g_strv_equal((const char **)first->command, (const char **)profile->facts->command))
		runs_warn(runs, "the runs are not all of one command");
	if (first->vcpus != profile->facts->vcpus)
		runs_warn(runs, "the runs differ in their number of vCPUs");
	return check_alike(runs, "event", runs->event->used, profile->event->used, path, error) &&
	       check_alike(runs, "model", model_of(runs->traits), model_of(profile->traits), path,
			   error) &&
	       check_alike(runs, "accelerator", first->accel, profile->facts->accel, path, error) &&
	       check_alike(runs, "emulated CPU", first->kernel.cpu, profile->facts->kernel.cpu,
			   path, error) &&
	       ((profile->traits & TRAIT_REPEATABLE) ||
		check_alike(runs, "CPU", first->host.cpu, profile->facts->host.cpu, path, error));
}

struct profile_function *runs_function(struct runs *runs, const struct profile_function *function)
{
	struct profile_function *found =
		profile_function(runs->names, function->key, function->module, function->name);

	found->kind = function->kind;
	if (function->symbol && !found->symbol)
		found->symbol = profile_escape(runs->names, function->symbol);
	return found;
}

static struct run_costs function_costs(struct runs *runs, const struct profile *profile)
{
	struct run_costs costs = { .functions = g_array_new(false, true, sizeof(struct cost)) };

	for (guint i = 0; i < profile->functions->len; i++) {
		const struct profile_function *function = profile->functions->pdata[i];
		uint32_t id = runs_function(runs, function)->id;
		uint64_t work = (profile->traits & TRAIT_EXACT_SELF) ? function->instructions :
								       function->self.weight;

		if (function->kind == FUNCTION_WAITING)
			continue;
		*(struct cost *)array_slot(costs.functions, id) =
			(struct cost){ (double)function->self.weight,
				       (double)function->total.weight, (double)work };
		costs.work += (double)work;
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
					  runs_function(runs, node->function));
		if (node->function->kind != FUNCTION_WAITING)
			*(double *)array_slot(runs->path_costs[side], nodes[i]) +=
				(double)node->self.weight;
		runs->has_stacks |= node->parent != 0;
	}
}

uint32_t runs_copy_path(struct runs *runs, const struct calltree *tree, uint32_t node)
{
	g_autoptr(GPtrArray) callees_first = g_ptr_array_new();
	uint32_t copy = 0;

	for (; node; node = calltree_node(tree, node)->parent)
		g_ptr_array_add(callees_first,
				runs_function(runs, calltree_node(tree, node)->function));
	for (guint i = callees_first->len; i--;)
		copy = calltree_child(&runs->names->tree, copy, callees_first->pdata[i]);
	return copy;
}

struct tally runs_busy(const struct profile *profile)
{
	struct tally busy = { 0 };

	for (guint i = 0; i < profile->functions->len; i++) {
		const struct profile_function *function = profile->functions->pdata[i];

		if (function->kind != FUNCTION_WAITING)
			tally_add(&busy, function->self);
	}
	return busy;
}

/* Each timed function becomes a path of its own, with the percentile as its cost. */
static bool weigh_by_percentile(struct runs *runs, struct profile *profile,
				const struct recording *recording, GError **error)
{
	OWNED(durations) durations = durations_new(true);
	bool timed = false;

	if (!durations_add(durations, recording, &runs->options.selection, error))
		return false;
	calltree_clear(&profile->tree);
	calltree_init(&profile->tree);
	for (guint i = 0; i < profile->functions->len; i++) {
		struct profile_function *function = profile->functions->pdata[i];
		const struct duration_row *row = durations_find(durations, function->module,
								function->symbol ?: function->name);
		uint32_t node = calltree_child(&profile->tree, 0, function);

		function->self.weight = row ? duration_percentile(row, runs->percentile) : 0;
		function->total = calltree_node(&profile->tree, node)->self = function->self;
		runs->has_lower_bound |= row && duration_is_lower_bound(row, function->self.weight);
		timed |= function->self.weight != 0;
	}
	return timed || fail(error, "in '%s', no call was timed", recording->path);
}

/* Returns whether it is known. */
static bool find_elapsed(const struct runs *runs, const struct profile *profile, double *ns)
{
	const struct selection *selection = &runs->options.selection;
	json_object *phases = profile->facts->phase_ns;

	if ((profile->traits & TRAIT_HITS) || !profile->facts->ran_to_its_end ||
	    (selection->phases && !phases))
		return false;
	*ns = selection->phases ? 0 : (double)profile->sampled_ns;
	if (selection->phases) {
		json_object_object_foreach(phases, name, phase_ns) *ns +=
			selection_has_phase(selection, name) ? json_object_get_double(phase_ns) : 0;
	}
	/* What a busy host took from the vCPUs is none of the kernel's time. */
	*ns -= MIN(*ns, (double)profile->steal.weight / (double)MAX(profile->facts->vcpus, 1));
	return *ns > 0;
}

static bool has_layouts(const GArray *costs)
{
	for (guint i = 1; i < costs->len; i++)
		if (g_array_index(costs, struct run_costs, i).layout !=
		    g_array_index(costs, struct run_costs, 0).layout)
			return true;
	return false;
}

static bool add_run(struct runs *runs, enum side side, const char *path, GError **error)
{
	OWNED(recording) recording = recording_open(path, error);
	OWNED(profile) profile = profile_new();
	struct run_costs costs;
	struct tally busy;

	if (!recording || !fitness_check(recording, error) ||
	    !profile_add(profile, recording, &runs->options, error) ||
	    !check_run(runs, side, profile, path, error))
		return false;
	profile_finish(profile);
	if (runs->percentile && !weigh_by_percentile(runs, profile, recording, error))
		return false;
	costs = function_costs(runs, profile);
	costs.layout = profile->facts->layout;
	runs->has_elapsed &= find_elapsed(runs, profile, &costs.elapsed_ns);
	g_array_append_val(runs->costs[side], costs);
	runs->layouts_vary =
		has_layouts(runs->costs[SIDE_BASE]) && has_layouts(runs->costs[SIDE_NEW]);
	add_paths(runs, side, &profile->tree);
	names_add(runs, side, recording);
	busy = runs_busy(profile);
	runs->samples += profile->all.samples;
	runs->passed_over = MAX(runs->passed_over, profile->passed_over.weight);
	runs->lost += profile_lost(profile);
	runs->truncated += profile_count_stacks(profile->stops).truncated;
	runs->unresolved += profile->unknown.samples;
	runs->sample_weight = (profile->traits & TRAIT_REPEATABLE) || runs->percentile ?
				      1 :
				      (double)MAX(busy.weight, 1) / (double)MAX(busy.samples, 1);
	return true;
}

static bool add_all_again(struct runs *runs, GError **error)
{
	profile_free(runs->names);
	runs->names = profile_new();
	runs->samples = runs->passed_over = runs->lost = runs->truncated = runs->unresolved = 0;
	runs_warn(runs, "one side has no names for some code, so that is compared as [user] or "
			"[unknown] on both");
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		g_array_set_size(runs->costs[side], 0);
		g_array_set_size(runs->path_costs[side], 0);
		for (guint i = 0; i < runs->paths[side]->len; i++)
			if (!add_run(runs, side, runs->paths[side]->pdata[i], error))
				return false;
	}
	return true;
}

bool runs_add(struct runs *runs, enum side side, const char *path, GError **error)
{
	if (runs_count(runs, side) == RANK_MAX_RUNS)
		return fail(error, "a side has more than %d runs", RANK_MAX_RUNS);
	if (!add_run(runs, side, path, error))
		return false;
	g_ptr_array_add(runs->paths[side], g_strdup(path));
	return !names_find_missing(runs) || add_all_again(runs, error);
}

struct cost runs_mean_cost(const struct runs *runs, enum side side, uint32_t id)
{
	const unsigned count = runs_count(runs, side);
	struct cost mean = { 0 };

	for (unsigned i = 0; i < count; i++) {
		struct cost cost =
			runs_cost(&g_array_index(runs->costs[side], struct run_costs, i), id);

		mean.own += cost.own / count;
		mean.inclusive += cost.inclusive / count;
		mean.work += cost.work / count;
	}
	return mean;
}

double runs_base_work(const struct runs *runs)
{
	double sum = 0;

	for (guint i = 0; i < runs->costs[SIDE_BASE]->len; i++)
		sum += g_array_index(runs->costs[SIDE_BASE], struct run_costs, i).work;
	return sum / runs_count(runs, SIDE_BASE);
}

double runs_path_cost(const struct runs *runs, enum side side, uint32_t node)
{
	const GArray *costs = runs->path_costs[side];

	return node < costs->len ? g_array_index(costs, double, node) / runs_count(runs, side) : 0;
}

struct profile *runs_profile(const struct runs *runs, enum side side, GError **error)
{
	OWNED(profile) profile = profile_new();

	for (guint i = 0; i < runs->paths[side]->len; i++) {
		OWNED(recording) recording = recording_open(runs->paths[side]->pdata[i], error);

		if (!recording || !profile_add(profile, recording, &runs->options, error))
			return NULL;
	}
	profile_finish(profile);
	return g_steal_pointer(&profile);
}
