#include "host/profile/paths.h"

#include "base/sorted.h"

/* Samples this many periods apart had something between them, which a filter dropped. */
#define MAX_GAP_PERIODS 10

struct stretch {
	struct path *path;
	struct tally tally;
	uint64_t last_ns;
	/* With preemption off. */
	uint32_t node, task;
	enum task_context context; /* the outermost so far, which @node is of */
};

struct collector {
	struct paths *paths;
	const struct recording *recording;
	struct naming *naming;
	GHashTable *index; /* by node and task */
	GArray *stretches; /* by vCPU */
	bool weighs_time;
};

static struct path *find_path(struct collector *collector, uint32_t node, uint32_t task_index,
			      const char *kind)
{
	const struct task *task = recording_task(collector->recording, task_index);
	g_autofree char *key = g_strdup_printf("%u %s\n%s", node, kind, task ? task->name : "");
	struct path *path = g_hash_table_lookup(collector->index, key);

	if (path)
		return path;
	path = g_new(struct path, 1);
	*path = (struct path){ .node = node,
			       .task = profile_escape(collector->paths->names,
						      task ? task->name : ""),
			       .kind = profile_escape(collector->paths->names, kind) };
	g_ptr_array_add(collector->paths->paths, path);
	g_hash_table_insert(collector->index, g_steal_pointer(&key), path);
	return path;
}

static struct path *path_of(struct collector *collector, const struct sample_row *sample)
{
	struct cursor fields = recording_fields(collector->recording, sample);
	struct paths *paths = collector->paths;
	g_autoptr(GString) kind = g_string_new(NULL);
	struct value value;

	if (paths->kind == PATHS_ASLEEP && value_next(&fields, &value)) {
		paths->kind_name = paths->kind_name ?: profile_escape(paths->names, value.name);
		value_format(kind, &value);
	}
	return find_path(collector, naming_node(collector->naming, sample),
			 paths->kind == PATHS_ASLEEP ? sample->task : 0, kind->str);
}

/* A node comes after its parent. */
static uint32_t shared_path(const struct calltree *tree, uint32_t a, uint32_t b)
{
	while (a != b) {
		uint32_t *later = a > b ? &a : &b;

		*later = calltree_node(tree, *later)->parent;
	}
	return a;
}

static void add_to_path(struct path *path, struct tally tally, const struct stretch *stretch)
{
	tally_add(&path->all, tally);
	if (stretch->tally.weight > path->longest.weight)
		path->longest = stretch->tally;
}

static void end_stretch(struct collector *collector, struct stretch *stretch)
{
	if (!stretch->tally.samples)
		return;
	add_to_path(find_path(collector, stretch->node, stretch->task, ""), stretch->tally,
		    stretch);
	*stretch = (struct stretch){ 0 };
}

/* An interrupt lengthens a stretch, and says nothing of its path. The idle loop is no stretch. */
static void extend_stretch(struct collector *collector, struct stretch *stretch,
			   const struct sample_row *sample)
{
	const struct task *task = recording_task(collector->recording, sample->task);
	bool off = (sample->flags & SAMPLE_PREEMPT_OFF) &&
		   (!task || task->tid || sample->context != CONTEXT_TASK);
	uint32_t node;

	if (!off || sample->task != stretch->task ||
	    sample->time_ns - stretch->last_ns > MAX_GAP_PERIODS * sample->period)
		end_stretch(collector, stretch);
	if (!off)
		return;
	node = naming_node(collector->naming, sample);
	if (!stretch->tally.samples || sample->context < stretch->context) {
		stretch->node = node;
		stretch->context = sample->context;
	} else if (sample->context == stretch->context) {
		stretch->node = shared_path(&collector->paths->names->tree, stretch->node, node) ?:
					stretch->node;
	}
	stretch->task = sample->task;
	stretch->last_ns = sample->time_ns;
	tally_add(&stretch->tally, (struct tally){ 1, sample->period });
}

static void add_sample(void *context, const struct sample_row *sample)
{
	struct collector *collector = context;
	bool asleep = collector->paths->kind == PATHS_ASLEEP;
	struct tally one = { 1, sample->period };
	struct stretch *stretch = array_slot(collector->stretches, sample->vcpu);
	struct path *path;

	if (sample->state == SAMPLE_STEAL || sample->state == SAMPLE_VMM ||
	    sample->state == SAMPLE_PROBE)
		return;
	if (collector->paths->kind == PATHS_PREEMPT_OFF)
		return extend_stretch(collector, stretch, sample);
	path = asleep || (sample->flags & SAMPLE_IRQS_OFF) ? path_of(collector, sample) : NULL;
	if (asleep || path != stretch->path ||
	    (collector->weighs_time &&
	     sample->time_ns - stretch->last_ns > MAX_GAP_PERIODS * sample->period))
		*stretch = (struct stretch){ .path = path };
	stretch->last_ns = sample->time_ns;
	tally_add(&stretch->tally, one);
	if (path)
		add_to_path(path, one, stretch);
}

static int compare_paths(const void *left, const void *right)
{
	const struct path *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(b->all.weight, a->all.weight);
}

static int compare_longest(const void *left, const void *right)
{
	const struct path *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(b->longest.weight, a->longest.weight);
}

static bool add_recording(struct collector *collector, const struct profile_options *options,
			  GError **error)
{
	const struct recording *recording = collector->recording;
	g_autoptr(GArray) stretches = g_array_new(false, true, sizeof(struct stretch));
	OWNED(naming) naming = naming_new(collector->paths->names, recording, NULL);
	unsigned event;

	if (!selection_find_event(&options->selection, recording, &event, error))
		return false;
	collector->weighs_time = recording_event(recording, event)->weighs_time;
	collector->naming = naming;
	collector->stretches = stretches;
	if (!selection_read(&options->selection, recording, add_sample, collector, error))
		return false;
	for (guint i = 0; collector->paths->kind == PATHS_PREEMPT_OFF && i < stretches->len; i++)
		end_stretch(collector, &g_array_index(stretches, struct stretch, i));
	return true;
}

struct paths *paths_collect(const GPtrArray *recordings, const struct profile_options *options,
			    enum paths_kind kind, GError **error)
{
	g_autoptr(GHashTable) index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	OWNED(paths) paths = g_new(struct paths, 1);

	*paths =
		(struct paths){ kind, profile_new(), g_ptr_array_new_with_free_func(g_free), NULL };
	for (guint i = 0; i < recordings->len; i++)
		if (!add_recording(&(struct collector){ .paths = paths,
							.recording = recordings->pdata[i],
							.index = index },
				   options, error))
			return NULL;
	g_ptr_array_sort(paths->paths, kind == PATHS_PREEMPT_OFF ? compare_longest : compare_paths);
	return g_steal_pointer(&paths);
}

void paths_free(struct paths *paths)
{
	profile_free(paths->names);
	g_ptr_array_unref(paths->paths);
	g_free(paths);
}
