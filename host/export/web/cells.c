#include "host/export/web/cells.h"

#include "base/clock.h"
#include "base/sorted.h"
#include "host/export/web/html.h"
#include "host/profile/naming.h"

/* A cell takes about 9 bytes of the page. */
#define MAX_CELLS 400000U
#define MAX_SLICES 1024U
#define MIN_SLICES 16U

/* What a frame is as the innermost one. */
struct leaf {
	bool known;
	uint32_t spot;
	struct origin *origin; /* NULL without a spot */
};

struct collector {
	struct cells *cells;
	guint merge_at; /* the length of the list at which equal cells are next merged */

	const struct recording *recording;
	guint index; /* of that among the job's */
	struct naming *naming;
	struct leaf *leaves; /* by frame; NULL if no spots are wanted */
};

static void free_origin(void *origin)
{
	g_hash_table_unref(((struct origin *)origin)->spots);
	g_free(origin);
}

static struct cells *cells_new(void)
{
	struct cells *cells = g_new(struct cells, 1);

	*cells = (struct cells){ profile_new(), g_array_new(false, false, sizeof(struct cell)),
				 lanes_new(), g_hash_table_new_full(NULL, NULL, NULL, free_origin),
				 NS_PER_MS };
	return cells;
}

void cells_free(struct cells *cells)
{
	profile_free(cells->names);
	g_array_unref(cells->list);
	lanes_free(cells->lanes);
	g_hash_table_unref(cells->origins);
	g_free(cells);
}

static int compare_cells(const void *left, const void *right)
{
	const struct cell *a = left, *b = right;
	int order = COMPARE(a->slice, b->slice) ?: COMPARE(a->lane, b->lane);

	return order ?: COMPARE(a->stack, b->stack) ?: COMPARE(a->spot, b->spot);
}

static void merge_equal(struct cells *cells)
{
	guint kept = 0;

	g_array_sort(cells->list, compare_cells);
	for (guint i = 0; i < cells->list->len; i++) {
		if (kept && compare_cells(cells_at(cells, kept - 1), cells_at(cells, i)) == 0)
			tally_add(&cells_at(cells, kept - 1)->tally, cells_at(cells, i)->tally);
		else
			*cells_at(cells, kept++) = *cells_at(cells, i);
	}
	g_array_set_size(cells->list, kept);
}

static void double_slices(struct cells *cells)
{
	cells->slice_ns *= 2;
	for (guint i = 0; i < cells->list->len; i++)
		cells_at(cells, i)->slice /= 2;
}

static void shrink(struct cells *cells)
{
	merge_equal(cells);
	while (cells->list->len > MAX_CELLS &&
	       cells_at(cells, cells->list->len - 1)->slice >= 2 * MIN_SLICES) {
		double_slices(cells);
		merge_equal(cells);
	}
}

static bool is_same_code(const struct code *a, const struct code *b)
{
	return a == b || (*a->build_id && strcmp(a->build_id, b->build_id) == 0);
}

static struct leaf find_leaf(const struct collector *collector, uint32_t frame)
{
	const struct place place = recording_place(collector->recording, frame);
	uint64_t address = recording_frame(collector->recording, frame)->address;
	struct origin *origin;
	uint32_t id, spot;

	if (!place.function)
		return (struct leaf){ .known = true };
	id = naming_function(collector->naming, &place)->id;
	origin = g_hash_table_lookup(collector->cells->origins, GUINT_TO_POINTER(id));
	if (!origin) {
		origin = g_new(struct origin, 1);
		*origin = (struct origin){ id, collector->index, place, 0,
					   g_hash_table_new(NULL, NULL) };
		g_hash_table_insert(collector->cells->origins, GUINT_TO_POINTER(id), origin);
	}
	if (!is_same_code(origin->place.code, place.code))
		return (struct leaf){ .known = true };
	/* As for annotate, the padding before a function counts as its first byte. */
	address -= MIN(address, place.function->address);
	spot = (uint32_t)MIN(address, INT32_MAX) + 1;
	g_hash_table_add(origin->spots, GUINT_TO_POINTER(spot));
	return (struct leaf){ true, spot, origin };
}

static uint32_t count_spot(const struct collector *collector, const struct sample_row *sample)
{
	struct leaf *leaf;

	if (!collector->leaves || !sample->stack || sample->state == SAMPLE_HALTED)
		return 0;
	leaf = &collector->leaves[sample->stack];
	if (!leaf->known)
		*leaf = find_leaf(collector, sample->stack);
	if (leaf->origin)
		leaf->origin->samples++;
	return leaf->spot;
}

static void collect(void *context, const struct sample_row *sample)
{
	struct collector *collector = context;
	struct cells *cells = collector->cells;
	uint64_t time_ns = recording_time(collector->recording, sample->time_ns);
	struct cell cell = {
		.lane = lanes_find(cells->lanes, sample),
		.stack = 2 * naming_node(collector->naming, sample) +
			 !!(sample->flags & SAMPLE_IRQS_OFF),
		.spot = count_spot(collector, sample),
		.tally = { 1, sample->period },
	};

	while (time_ns / cells->slice_ns >= MAX_SLICES)
		double_slices(cells);
	cell.slice = (uint32_t)(time_ns / cells->slice_ns);
	g_array_append_val(cells->list, cell);
	if (cells->list->len >= collector->merge_at) {
		shrink(cells);
		collector->merge_at = 2 * MAX(cells->list->len, MAX_CELLS);
	}
}

static bool collect_recording(struct collector *collector, const struct export_job *job,
			      GError **error)
{
	const struct recording *recording = job->recordings->pdata[collector->index];
	struct profile *names = collector->cells->names;
	OWNED(sources) sources =
		job->options->inlined ?
			sources_new(recording, job->options->debug_places, names->warnings) :
			NULL;
	OWNED(naming) naming = naming_new(names, recording, sources);
	g_autofree struct leaf *leaves =
		job->extras ? g_new0(struct leaf, recording->frames->len) : NULL;
	struct selection selection = job->options->selection;
	guint more_events = job->extras ? job->extras->events->len : 0;

	collector->recording = recording;
	collector->naming = naming;
	collector->leaves = leaves;
	for (guint event = 0; event <= more_events; event++) {
		if (event)
			selection.event =
				g_array_index(job->extras->events, struct html_event, event - 1)
					.event->requested;
		lanes_begin(collector->cells->lanes, recording, event);
		if (!selection_read(&selection, recording, collect, collector, error))
			return false;
	}
	return true;
}

struct cells *cells_of_samples(const struct export_job *job, GError **error)
{
	OWNED(cells) cells = cells_new();
	struct collector collector = { .cells = cells, .merge_at = 2 * MAX_CELLS };

	for (; collector.index < job->recordings->len; collector.index++)
		if (!collect_recording(&collector, job, error))
			return NULL;
	shrink(cells);
	return g_steal_pointer(&cells);
}

static void add_side(struct cells *cells, const struct calltree *tree, uint32_t lane)
{
	g_autofree uint32_t *matches = g_new0(uint32_t, tree->nodes->len);

	for (uint32_t index = 1; index < tree->nodes->len; index++) {
		const struct call_node *node = calltree_node(tree, index);
		const struct profile_function *own = node->function;
		struct cell cell = { .lane = lane, .tally = node->self };

		if (!node->total.samples || own->kind == FUNCTION_WAITING)
			continue;
		matches[index] = calltree_child(
			&cells->names->tree, matches[node->parent],
			profile_function(cells->names, own->key, own->module, own->name));
		cell.stack = 2 * matches[index];
		if (node->self.samples)
			g_array_append_val(cells->list, cell);
	}
}

struct cells *cells_of_sides(const struct profile *base, const struct profile *changed)
{
	struct cells *cells = cells_new();

	add_side(cells, &changed->tree, 1);
	add_side(cells, &base->tree, 0);
	merge_equal(cells);
	return cells;
}
