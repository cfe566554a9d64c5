#include "host/report/graph.h"

#include "base/error.h"
#include "base/sorted.h"
#include "base/text.h"

#define MAX_CALLS (4U << 20)
#define MAX_DEPTH 256

/* Links are indexes, and 0 is none. */
struct node {
	struct sample_row sample;
	uint32_t depth;
	uint32_t first_child, next_sibling;
	uint32_t earlier; /* of the task's calls whose caller has yet to return */
};

struct graph {
	const struct recording *recording;
	struct graph_limits limits;
	GArray *nodes;
	GArray *roots; /* of uint32_t */
	guint left_out;
};

static struct node *node_at(const struct graph *graph, uint32_t index)
{
	return &g_array_index(graph->nodes, struct node, index);
}

/* No call is longer than its caller, so the limits leave whole trees. */
static void keep(void *context, const struct sample_row *sample)
{
	struct graph *graph = context;
	uint64_t depth = duration_field(graph->recording, sample, FIELD_GRAPH_DEPTH);
	struct node node = { .sample = *sample, .depth = (uint32_t)depth };

	if (!depth || depth > MIN(graph->limits.depth ?: MAX_DEPTH, MAX_DEPTH) ||
	    (double)sample->period < graph->limits.least_ns)
		return;
	if (graph->nodes->len - 1 <= MAX_CALLS)
		g_array_append_val(graph->nodes, node);
}

static int compare_ends(const void *left, const void *right)
{
	const struct node *a = left, *b = right;

	return COMPARE(a->sample.time_ns, b->sample.time_ns);
}

/* Each vCPU has an idle task of its own, and all of them have the id 0. */
static void *thread_of(const struct graph *graph, const struct sample_row *sample)
{
	const struct task *task = recording_task(graph->recording, sample->task);

	return GSIZE_TO_POINTER(task && task->tid ? task->tid : (1ULL << 32) + sample->vcpu);
}

/* A call is recorded when it returns, so its children are the deeper calls just before it. */
static void link_nodes(struct graph *graph)
{
	g_autoptr(GHashTable) latest = g_hash_table_new(NULL, NULL);

	for (uint32_t index = 1; index < graph->nodes->len; index++) {
		struct node *node = node_at(graph, index);
		void *thread = thread_of(graph, &node->sample);
		uint32_t last = GPOINTER_TO_UINT(g_hash_table_lookup(latest, thread));

		for (; node_at(graph, last)->depth > node->depth;
		     last = node_at(graph, last)->earlier) {
			if (node_at(graph, last)->depth > node->depth + 1)
				continue; /* a filter has dropped its caller */
			node_at(graph, last)->next_sibling = node->first_child;
			node->first_child = last;
		}
		node->earlier = last;
		g_hash_table_insert(latest, thread, GUINT_TO_POINTER(index));
		if (node->depth == 1 && graph->limits.trees &&
		    graph->roots->len == graph->limits.trees)
			graph->left_out++;
		else if (node->depth == 1)
			g_array_append_val(graph->roots, index);
	}
}

struct graph *graph_collect(const struct recording *recording, const struct selection *selection,
			    struct graph_limits limits, GError **error)
{
	OWNED(graph) graph = g_new(struct graph, 1);
	struct selection own = *selection;

	*graph = (struct graph){ .recording = recording,
				 .limits = limits,
				 .nodes = g_array_new(false, true, sizeof(struct node)),
				 .roots = g_array_new(false, false, sizeof(uint32_t)) };
	g_array_set_size(graph->nodes, 1);
	own.whole_calls = true;
	own.event = durations_event(recording, TRAIT_DURATIONS | TRAIT_GRAPH);
	if (!own.event)
		return fail_null(error, "'%s' has no graph\nRecord with --graph FUNCTION.",
				 recording->path);
	if (!selection_read(&own, recording, keep, graph, error))
		return NULL;
	if (graph->nodes->len - 1 > MAX_CALLS)
		return fail_null(error,
				 "the graph has more than %s calls\nChoose some with --depth, "
				 "--min-time, --time or --task.",
				 text_count(MAX_CALLS).text);
	g_array_sort(graph->nodes, compare_ends);
	link_nodes(graph);
	return g_steal_pointer(&graph);
}

void graph_free(struct graph *graph)
{
	g_array_unref(graph->nodes);
	g_array_unref(graph->roots);
	g_free(graph);
}

/* ftrace's marks for a long call. */
static char mark_of(uint64_t ns)
{
	const char *mark = " +!#*@$";

	for (uint64_t bound = 10000; mark[1] && ns > bound; bound *= 10)
		mark++;
	return *mark;
}

static void begin_line(GString *out, const struct node *node, bool with_time)
{
	uint64_t ns = node->sample.period;

	g_string_append_printf(out, "%3u) ", node->sample.vcpu);
	if (with_time && !(node->sample.flags & SAMPLE_UNFINISHED))
		g_string_append_printf(out, "%c %11.3f us", mark_of(ns), (double)ns / 1000);
	else
		g_string_append_printf(out, "%16s", with_time ? "unfinished" : "");
	g_string_append_printf(out, " |%*s", 2 * (int)node->depth, "");
}

static void append_call(GString *out, const struct graph *graph, uint32_t index)
{
	const struct node *node = node_at(graph, index);
	const char *name = recording_frame_name(graph->recording, node->sample.stack);

	begin_line(out, node, !node->first_child);
	text_append_escaped(out, "%s()%s\n", name, node->first_child ? " {" : ";");
	if (!node->first_child)
		return;
	for (uint32_t child = node->first_child; child; child = node_at(graph, child)->next_sibling)
		append_call(out, graph, child);
	begin_line(out, node, true);
	g_string_append(out, "}\n");
}

void graph_text(GString *out, const struct graph *graph)
{
	uint32_t shown_task = 0;

	g_string_append(out, "vCPU         duration    calls\n");
	for (guint i = 0; i < graph->roots->len; i++) {
		uint32_t root = g_array_index(graph->roots, uint32_t, i);
		uint32_t index = node_at(graph, root)->sample.task;
		const struct task *task = recording_task(graph->recording, index);

		if (task && index != shown_task)
			text_append_escaped(out, "%21s |  /* %s/%u */\n", "", task->name,
					    task->tid);
		shown_task = index;
		append_call(out, graph, root);
	}
	if (graph->left_out)
		g_string_append_printf(out, "%21s    … and %s more; --limit 0 shows all\n", "",
				       text_count(graph->left_out).text);
}

static void add_call(json_object *object, const struct graph *graph, uint32_t index)
{
	const struct node *node = node_at(graph, index);
	const struct task *task = recording_task(graph->recording, node->sample.task);
	json_object *children;

	json_set_string(object, "name", recording_frame_name(graph->recording, node->sample.stack));
	json_set_number(object, "duration_ns", node->sample.period);
	if (node->sample.flags & SAMPLE_UNFINISHED)
		json_object_object_add(object, "unfinished", json_object_new_boolean(true));
	if (task && node->depth == 1) {
		json_set_string(object, "comm", task->name);
		json_set_number(object, "tid", task->tid);
	}
	children = json_add_array(object, "children");
	for (uint32_t child = node->first_child; child; child = node_at(graph, child)->next_sibling)
		add_call(json_append_object(children), graph, child);
}

void graph_json(json_object *list, const struct graph *graph)
{
	for (guint i = 0; i < graph->roots->len; i++)
		add_call(json_append_object(list), graph, g_array_index(graph->roots, uint32_t, i));
}
