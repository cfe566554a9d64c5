#include "host/profile/paths.h"

#include "host/profile/text.h"

/* Samples this many periods apart had something between them, which a filter dropped. */
#define MAX_GAP_PERIODS 10

struct stretch {
	struct path *path;
	struct tally tally;
	uint64_t last_ns;
};

struct collector {
	struct paths *paths;
	const struct recording *recording;
	struct naming *naming;
	GHashTable *index; /* by node and task */
	GArray *stretches; /* by vCPU */
	bool weighs_time;
};

static void free_path(void *path)
{
	g_free(((struct path *)path)->task);
	g_free(path);
}

static struct path *path_of(struct collector *collector, const struct sample *sample)
{
	const struct task *task = collector->paths->kind == PATHS_ASLEEP ?
					  recording_task(collector->recording, sample->task) :
					  NULL;
	uint32_t node = naming_node(collector->naming, sample);
	char key[48];
	struct path *path;

	g_snprintf(key, sizeof(key), "%u %s", node, task ? task->name : "");
	path = g_hash_table_lookup(collector->index, key);
	if (path)
		return path;
	path = g_new(struct path, 1);
	*path = (struct path){ .node = node, .task = text_escape(task ? task->name : "") };
	g_ptr_array_add(collector->paths->paths, path);
	g_hash_table_insert(collector->index, g_strdup(key), path);
	return path;
}

static void add_sample(void *context, const struct sample *sample)
{
	struct collector *collector = context;
	bool asleep = collector->paths->kind == PATHS_ASLEEP;
	struct tally one = { 1, sample->period };
	struct stretch *stretch;
	struct path *path;

	if (sample->state == SAMPLE_STEAL || sample->state == SAMPLE_VMM ||
	    sample->state == SAMPLE_PROBE)
		return;
	if (sample->vcpu >= collector->stretches->len)
		g_array_set_size(collector->stretches, sample->vcpu + 1U);
	stretch = &g_array_index(collector->stretches, struct stretch, sample->vcpu);
	path = asleep || (sample->flags & SAMPLE_IRQS_OFF) ? path_of(collector, sample) : NULL;
	if (asleep || path != stretch->path ||
	    (collector->weighs_time &&
	     sample->time_ns - stretch->last_ns > MAX_GAP_PERIODS * sample->period))
		*stretch = (struct stretch){ .path = path };
	stretch->last_ns = sample->time_ns;
	tally_add(&stretch->tally, one);
	if (!path)
		return;
	tally_add(&path->all, one);
	if (stretch->tally.weight > path->longest.weight)
		path->longest = stretch->tally;
}

static int compare_paths(const void *left, const void *right)
{
	const struct path *a = *(void *const *)left, *b = *(void *const *)right;

	return (a->all.weight < b->all.weight) - (a->all.weight > b->all.weight);
}

static bool add_recording(struct collector *collector, const struct profile_options *options,
			  GError **error)
{
	const struct recording *recording = collector->recording;
	g_autoptr(GArray) stretches = g_array_new(false, true, sizeof(struct stretch));
	OWNED(naming) naming = naming_new(collector->paths->names, recording, NULL);
	uint64_t passed_over = 0;
	unsigned event;

	if (!selection_find_event(&options->selection, recording, &event, error))
		return false;
	collector->weighs_time =
		strcmp(info_string(json_object_array_get_idx(info_get(recording->info, "/events"),
							     event),
				   "/unit"),
		       "ns") == 0;
	collector->naming = naming;
	collector->stretches = stretches;
	return selection_read(&options->selection, recording, add_sample, collector, &passed_over,
			      error);
}

struct paths *paths_collect(const GPtrArray *recordings, const struct profile_options *options,
			    enum paths_kind kind, GError **error)
{
	g_autoptr(GHashTable) index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	OWNED(paths) paths = g_new(struct paths, 1);

	*paths = (struct paths){ kind, profile_new(), g_ptr_array_new_with_free_func(free_path) };
	for (guint i = 0; i < recordings->len; i++)
		if (!add_recording(&(struct collector){ .paths = paths,
							.recording = recordings->pdata[i],
							.index = index },
				   options, error))
			return NULL;
	g_ptr_array_sort(paths->paths, compare_paths);
	return g_steal_pointer(&paths);
}

void paths_free(struct paths *paths)
{
	if (!paths)
		return;
	profile_free(paths->names);
	g_ptr_array_unref(paths->paths);
	g_free(paths);
}
