#include "host/profile/profile.h"

#include "base/error.h"
#include "base/sorted.h"
#include "base/text.h"
#include "host/profile/calls.h"
#include "host/profile/estimate.h"
#include "host/profile/row_table.h"
#include "symbols/debug/demangle.h"

/* The samples with one key. Naming them waits until all are read, and is then done once. */
struct bin {
	struct sample_row example;
	struct tally self;
	struct tally irqs_off;
	uint64_t instructions;
	const void *counted_in; /* its function or group, once it is named */
};

struct bins {
	GArray *indexes; /* by key; 0 for none */
	GArray *bins;
};

/* The keys of one group, by each part of a list of groupings. */
struct combination {
	uint32_t keys[GROUPING_MAX_PARTS];
	uint32_t number;
};

struct pass {
	struct profile *profile;
	const struct recording *recording;
	const struct grouping *grouping;
	struct bins stacks;
	struct bins groups;
	bool counts_steal;
	struct row_table *combinations;
};

static void free_function(void *pointer)
{
	struct profile_function *function = pointer;

	g_strfreev(function->aliases);
	if (function->callers)
		g_hash_table_unref(function->callers);
	g_free(function);
}

static void free_group(void *pointer)
{
	struct profile_group *group = pointer;

	g_free(group->name);
	g_strfreev(group->names);
	json_object_put(group->details);
	g_free(group);
}

struct profile *profile_new(void)
{
	struct profile *profile = g_new0(struct profile, 1);

	profile->warnings = g_ptr_array_new_with_free_func(g_free);
	profile->functions = g_ptr_array_new_with_free_func(free_function);
	profile->groups = g_ptr_array_new_with_free_func(free_group);
	profile->function_index = g_hash_table_new(g_str_hash, g_str_equal);
	profile->group_index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	profile->notes_seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	profile->texts = g_string_chunk_new(4 * KIB);
	calltree_init(&profile->tree);
	return profile;
}

void profile_free(struct profile *profile)
{
	run_facts_free(profile->facts);
	g_ptr_array_unref(profile->warnings);
	g_hash_table_unref(profile->function_index);
	g_hash_table_unref(profile->group_index);
	g_hash_table_unref(profile->notes_seen);
	g_ptr_array_unref(profile->functions);
	g_ptr_array_unref(profile->groups);
	calltree_clear(&profile->tree);
	g_string_chunk_free(profile->texts);
	g_free(profile);
}

char *profile_escape(struct profile *profile, const char *text)
{
	g_autofree char *safe = text_escape(text);

	return g_string_chunk_insert(profile->texts, safe);
}

struct profile_function *profile_function(struct profile *profile, const char *key,
					  const char *module, const char *name)
{
	struct profile_function *function = g_hash_table_lookup(profile->function_index, key);

	if (function)
		return function;
	function = g_new0(struct profile_function, 1);
	function->id = profile->functions->len + 1;
	function->key = g_string_chunk_insert(profile->texts, key);
	function->name = profile_escape(profile, name);
	function->module = profile_escape(profile, module);
	g_ptr_array_add(profile->functions, function);
	g_hash_table_insert(profile->function_index, function->key, function);
	return function;
}

static struct bin *bins_find(const struct bins *bins, uint32_t key)
{
	return &g_array_index(bins->bins, struct bin,
			      g_array_index(bins->indexes, uint32_t, key) - 1);
}

static void bins_add(struct bins *bins, uint32_t key, const struct sample_row *sample,
		     struct tally tally)
{
	uint32_t *index = array_slot(bins->indexes, key);
	struct bin *bin;

	if (!*index) {
		g_array_append_vals(bins->bins, &(struct bin){ .example = *sample }, 1);
		*index = bins->bins->len;
	}
	bin = bins_find(bins, key);
	tally_add(&bin->self, tally);
	bin->instructions += sample->instructions;
	if (sample->flags & SAMPLE_IRQS_OFF)
		tally_add(&bin->irqs_off, tally);
}

static uint32_t group_key(const struct pass *pass, const struct sample_row *sample)
{
	const struct grouping *const *parts = pass->grouping->parts;
	uint32_t keys[GROUPING_MAX_PARTS] = { 0 };
	struct combination *combination;

	if (!parts)
		return pass->grouping->key(pass->recording, sample);
	for (unsigned i = 0; parts[i]; i++)
		keys[i] = parts[i]->key(pass->recording, sample);
	combination = row_table_get(pass->combinations, keys);
	return combination->number = combination->number ?: pass->combinations->rows->len;
}

static const void *function_of(const struct pass *pass, const struct sample_row *sample)
{
	return bins_find(&pass->stacks, grouping_stack_key(pass->recording, sample))->counted_in;
}

static void count_samples(struct pass *pass, const struct sample_row *sample, uint64_t count)
{
	struct tally tally = { count, sample->period };
	struct profile *profile = pass->profile;

	if (sample->state == SAMPLE_STEAL) {
		tally_add(&profile->steal, tally);
		if (!pass->counts_steal)
			return;
	}
	tally_add(&profile->states[sample->state], tally);
	profile->stops[sample->stop] += count;
	profile->user_stops[sample->user_stop] += count;
	bins_add(&pass->stacks, grouping_stack_key(pass->recording, sample), sample, tally);
	if (pass->grouping)
		bins_add(&pass->groups, group_key(pass, sample), sample, tally);
}

static void count_sample(void *pass, const struct sample_row *sample)
{
	count_samples(pass, sample, 1);
}

static void add_stacks(const struct pass *pass, struct sources *sources)
{
	OWNED(naming) naming = naming_new(pass->profile, pass->recording, sources);
	struct profile *profile = pass->profile;

	for (guint i = 0; i < pass->stacks.bins->len; i++) {
		struct bin *bin = &g_array_index(pass->stacks.bins, struct bin, i);
		uint32_t index = naming_node(naming, &bin->example);
		struct call_node *node = calltree_node(&profile->tree, index);

		bin->counted_in = node->function;
		tally_add(&node->self, bin->self);
		tally_add(&node->function->self, bin->self);
		tally_add(&node->function->irqs_off, bin->irqs_off);
		node->function->instructions += bin->instructions;
		tally_add(&profile->all, bin->self);
		if (bin->example.state == SAMPLE_KERNEL)
			tally_add(&profile->irqs_off, bin->irqs_off);
		if (strcmp(node->function->module, sample_bucket(SAMPLE_KERNEL)) == 0)
			tally_add(&profile->unknown, bin->self);
	}
}

/* Finds or adds. Functions that share a name stay apart, as in their own table. */
static struct profile_group *find_group(const struct pass *pass, struct sources *sources,
					const struct sample_row *sample)
{
	struct profile *profile = pass->profile;
	const struct profile_function *function = function_of(pass, sample);
	const struct grouping_input input = { pass->recording, sources, pass->grouping->field,
					      function };
	g_autoptr(json_object) details = json_object_new_object();
	g_auto(GStrv) names = grouping_describe(pass->grouping, &input, sample, details);
	g_autofree char *lines = g_strjoinv("\n", names);
	g_autofree char *key =
		g_strconcat(lines, "\n", pass->grouping->by_function ? function->key : "", NULL);
	struct profile_group *group = g_hash_table_lookup(profile->group_index, key);

	if (group)
		return group;
	group = g_new0(struct profile_group, 1);
	json_set_strings(details, "names", names, g_strv_length(names));
	group->name = g_strjoinv(" · ", names);
	group->names = g_steal_pointer(&names);
	group->details = g_steal_pointer(&details);
	g_ptr_array_add(profile->groups, group);
	g_hash_table_insert(profile->group_index, g_steal_pointer(&key), group);
	return group;
}

static void add_groups(const struct pass *pass, struct sources *sources)
{
	for (guint i = 0; i < pass->groups.bins->len; i++) {
		struct bin *bin = &g_array_index(pass->groups.bins, struct bin, i);
		struct profile_group *group = find_group(pass, sources, &bin->example);

		bin->counted_in = group;
		tally_add(&group->self, bin->self);
		tally_add(&group->irqs_off, bin->irqs_off);
	}
}

static bool check_same(const char *first, const char *next, const char *path, GError **error)
{
	if (strcmp(first, next) == 0)
		return true;
	return fail(error,
		    "cannot add '%s' to the others: it was made with '%s', and they with '%s'\n"
		    "Report them one at a time.",
		    path, next, first);
}

/* Notes that differ only in a figure count as one. */
static bool is_new_note(struct profile *profile, const char *note)
{
	GString *key = g_string_new(NULL);

	for (; *note; note++)
		if (!g_ascii_isdigit(*note))
			g_string_append_c(key, *note);
	return g_hash_table_add(profile->notes_seen, g_string_free(key, false));
}

/* Outputs show the first recording's facts. What another says besides becomes a warning. */
static void add_caveats(struct profile *profile, const struct recording *recording)
{
	bool is_first = !profile->recordings;

	for (char **note = recording->facts->notes; *note; note++)
		if (is_new_note(profile, *note) && !is_first)
			text_add(profile->warnings, "in '%s', %s", recording->path, *note);
	if (recording->facts->ended_badly && !is_first)
		text_add(profile->warnings, "the run of '%s' ended in a %s", recording->path,
			 recording->facts->end);
	if (strcmp(profile->facts->kernel.build_id, recording->facts->kernel.build_id) != 0)
		text_add(profile->warnings, "'%s' is of another kernel build, %s", recording->path,
			 recording->facts->kernel.release);
	if (recording->damage)
		g_ptr_array_add(profile->warnings, g_strdup(recording->damage));
}

static void add_facts(struct profile *profile, const struct recording *recording,
		      const struct event_facts *event)
{
	const struct run_facts *first = profile->facts, *next = recording->facts;
	const struct {
		const char *name;
		bool differs;
	} settings[] = {
		{ "rate",
		  profile->event->hz != event->hz || profile->event->period != event->period },
		{ "filter", strcmp(first->filter, next->filter) != 0 },
		{ "CPU", strcmp(first->kernel.cpu, next->kernel.cpu) != 0 },
		{ "clock", strcmp(first->clock, next->clock) != 0 },
		{ "domain", strcmp(first->attach.domain, next->attach.domain) != 0 },
		{ "way to attach", strcmp(first->attach.mode, next->attach.mode) != 0 },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
		if (settings[i].differs)
			text_add(profile->warnings,
				 "'%s' was recorded with another %s than the first",
				 recording->path, settings[i].name);
	profile->facts = facts_sum(first, next);
	profile->event = &profile->facts->events[profile->event - first->events];
	run_facts_free(first);
}

static bool add_run(struct profile *profile, const struct recording *recording,
		    const struct profile_options *options, unsigned event_index, GError **error)
{
	const struct event_facts *event = recording_event(recording, event_index);

	if (!profile->facts) {
		profile->facts = run_facts_ref(recording->facts);
		profile->event = event;
		profile->traits = event->traits;
	}
	if (!check_same(profile->event->used, event->used, recording->path, error) ||
	    !check_same(profile->facts->accel, recording->facts->accel, recording->path, error))
		return false;
	add_caveats(profile, recording);
	if (profile->recordings)
		add_facts(profile, recording, event);
	if (!(event->traits & TRAIT_EXACT_SELF))
		profile->traits &= ~(unsigned)TRAIT_EXACT_SELF;
	profile->estimates |= estimate_figures(event->traits, options);
	if (profile->estimates && recording->has_late_names)
		profile->estimates |= ESTIMATE_LATE_NAMES;
	profile->stack_period = MAX(profile->stack_period, estimate_stack_period(event));
	profile->recordings++;
	profile->sampled_ns += recording->facts->sampled_ns;
	for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
		profile->losses[loss] += recording->facts->losses[loss];
	return true;
}

bool profile_add_sums(struct profile *profile, const struct recording *recording,
		      const struct profile_options *options, unsigned event, GArray *sums,
		      GError **error)
{
	g_autoptr(GArray) stack_indexes = array_new(uint32_t), stacks = array_new(struct bin);
	g_autoptr(GArray) group_indexes = array_new(uint32_t), groups = array_new(struct bin);
	OWNED(row_table) combinations = ROW_TABLE_NEW(struct combination, number);
	struct pass pass = { profile,
			     recording,
			     options->grouping,
			     { stack_indexes, stacks },
			     { group_indexes, groups },
			     !sums && options->selection.counts_steal,
			     combinations };
	struct sample_sum *all = sums ? (struct sample_sum *)sums->data : NULL;
	struct tally passed_over[FORMAT_MAX_EVENTS] = { 0 };
	OWNED(sources) sources = NULL;

	if (!add_run(profile, recording, options, event, error) ||
	    (!sums && !selection_read_from(&options->selection, recording, event, 0, count_sample,
					   &pass, passed_over, error)))
		return false;
	tally_add(&profile->passed_over, passed_over[event]);
	for (guint i = 0; sums && i < sums->len; i++)
		count_samples(&pass, &all[i].sample, all[i].count);
	if (options->inlined || (options->grouping && options->grouping->needs_sources))
		sources = sources_new(recording, options->debug_places, profile->warnings);
	add_stacks(&pass, options->inlined ? sources : NULL);
	add_groups(&pass, sources);
	for (guint i = 0; sums && i < sums->len; i++) {
		if (all[i].sample.state == SAMPLE_STEAL)
			continue;
		all[i].function = function_of(&pass, &all[i].sample);
		all[i].group = pass.grouping ?
				       bins_find(&pass.groups, group_key(&pass, &all[i].sample))
					       ->counted_in :
				       NULL;
	}
	return true;
}

bool profile_add(struct profile *profile, const struct recording *recording,
		 const struct profile_options *options, GError **error)
{
	unsigned event;

	profile->fold_copies = options->fold_copies;
	profile->unnamed = options->unnamed;
	profile->weight = options->selection.weight;
	return selection_find_event(&options->selection, recording, &event, error) &&
	       profile_add_sums(profile, recording, options, event, NULL, error) &&
	       calls_add(profile, recording, options, error);
}

static int compare_functions(const void *left, const void *right)
{
	const struct profile_function *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(b->self.weight, a->self.weight)		 ?:
		       COMPARE(b->total.weight, a->total.weight) ?:
								   strcmp(a->name, b->name);
}

static int compare_groups(const void *left, const void *right)
{
	const struct profile_group *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(b->self.weight, a->self.weight) ?: strcmp(a->name, b->name);
}

void profile_finish(struct profile *profile)
{
	uint64_t stacks = profile->all.samples - profile->stops[UNWIND_NONE];
	struct calltree *tree = &profile->tree;

	if (profile->recordings > 1 && stacks && stacks < profile->states[SAMPLE_KERNEL].samples)
		text_add(profile->warnings, "some of the recordings have no stacks, so the totals "
					    "of callers are too low");
	calltree_finish(tree);
	for (uint32_t index = 1; index < tree->nodes->len; index++)
		if (!calltree_is_recursive(tree, index))
			tally_add(&calltree_node(tree, index)->function->total,
				  calltree_node(tree, index)->total);
	g_hash_table_remove_all(profile->function_index);
	for (guint i = profile->functions->len; i-- > 0;) {
		const struct profile_function *function = profile->functions->pdata[i];

		if (!function->total.samples && !function->callers)
			g_ptr_array_remove_index_fast(profile->functions, i);
	}
	g_ptr_array_sort(profile->functions, compare_functions);
	g_ptr_array_sort(profile->groups, compare_groups);
}

void profile_list_path(json_object *list, const struct calltree *tree, uint32_t index)
{
	if (!index)
		return;
	profile_list_path(list, tree, calltree_node(tree, index)->parent);
	json_append_string(list, calltree_node(tree, index)->function->name);
}

char *profile_path_text(const struct calltree *tree, uint32_t index, unsigned limit)
{
	GString *path = g_string_new(NULL);

	for (unsigned shown = 0; index && shown < limit; index = calltree_node(tree, index)->parent)
		g_string_append_printf(path, "%s%s", shown++ ? " ← " : "",
				       calltree_node(tree, index)->function->name);
	return g_string_free(g_string_append(path, index ? " ← …" : ""), false);
}

bool profile_function_is(const struct profile_function *function, const void *name)
{
	for (char **alias = function->aliases; alias && *alias; alias++)
		if (demangle_is_named(*alias, name))
			return true;
	return strcmp(function->name, name) == 0 ||
	       demangle_is_named(function->symbol ?: function->name, name);
}

bool profile_check_function(const struct profile *profile, const char *name, GError **error)
{
	struct text_nearest nearest = { .wanted = name };

	for (guint i = 0; i < profile->functions->len; i++) {
		const struct profile_function *function = profile->functions->pdata[i];

		if (profile_function_is(function, name))
			return true;
		text_nearest_offer(&nearest, function->name);
	}
	if (nearest.name[0])
		return fail(error, "no sample has '%s' on its stack\nDid you mean '%s'?", name,
			    nearest.name);
	return fail(error,
		    "no sample has '%s' on its stack\nIt may be inlined: 'tprof-vm report "
		    "--inline' shows those.",
		    name);
}

double profile_weight_per_second(const struct profile *profile)
{
	return profile->event->weighs_time ? 1e9 : (double)profile->event->per_second;
}

uint64_t profile_lost(const struct profile *profile)
{
	return profile->losses[LOSS_RING_FULL] + profile->losses[LOSS_PERF] +
	       profile->losses[LOSS_PROBE] + profile->losses[LOSS_SKID] +
	       profile->losses[LOSS_LET_GO];
}

struct stack_counts profile_count_stacks(const uint64_t stops[UNWIND_STOP_COUNT])
{
	struct stack_counts counts = { 0 };

	for (enum unwind_stop stop = UNWIND_NONE + 1; stop < UNWIND_STOP_COUNT; stop++)
		*(unwind_is_complete(stop) ? &counts.complete : &counts.truncated) += stops[stop];
	return counts;
}

uint64_t profile_running_weight(const struct profile *profile)
{
	return profile->states[SAMPLE_KERNEL].weight + profile->states[SAMPLE_USER].weight;
}
