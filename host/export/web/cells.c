#include "host/export/web/cells.h"

#include "host/profile/clock.h"
#include "host/profile/naming.h"

/* A cell takes about 8 bytes of the page. */
#define MAX_CELLS 450000U
#define MAX_SLICES 1024U
#define MIN_SLICES 16U

struct collector {
	struct cells *cells;
	struct naming *naming;
	uint64_t origin_ns;
	guint merge_at; /* the length of the list at which equal cells are next merged */
};

static struct cells *cells_new(void)
{
	struct cells *cells = g_new(struct cells, 1);

	*cells = (struct cells){ profile_new(), g_array_new(false, false, sizeof(struct cell)),
				 NS_PER_MS };
	return cells;
}

void cells_free(struct cells *cells)
{
	if (!cells)
		return;
	profile_free(cells->names);
	g_array_unref(cells->list);
	g_free(cells);
}

static int compare_cells(const void *left, const void *right)
{
	const struct cell *a = left, *b = right;

	if (a->slice != b->slice)
		return a->slice < b->slice ? -1 : 1;
	if (a->lane != b->lane)
		return a->lane < b->lane ? -1 : 1;
	return (a->stack > b->stack) - (a->stack < b->stack);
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

static void collect(void *context, const struct sample *sample)
{
	struct collector *collector = context;
	struct cells *cells = collector->cells;
	uint64_t time_ns = sample->time_ns - MIN(sample->time_ns, collector->origin_ns);
	struct cell cell = {
		.lane = sample->vcpu,
		.stack = 2 * naming_node(collector->naming, sample) +
			 !!(sample->flags & SAMPLE_IRQS_OFF),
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

struct cells *cells_of_samples(const struct export_job *job, GError **error)
{
	OWNED(cells) cells = cells_new();
	struct collector collector = { .cells = cells, .merge_at = 2 * MAX_CELLS };

	for (guint i = 0; i < job->recordings->len; i++) {
		const struct recording *recording = job->recordings->pdata[i];
		OWNED(sources) sources = NULL;
		OWNED(naming) naming = NULL;
		uint64_t passed_over = 0;

		if (job->options->inlined)
			sources = sources_new(recording, job->options->debug_places,
					      cells->names->warnings);
		naming = naming_new(cells->names, recording, sources);
		collector.naming = naming;
		collector.origin_ns = recording->origin_ns;
		if (!selection_read(&job->options->selection, recording, collect, &collector,
				    &passed_over, error))
			return NULL;
	}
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
			profile_function(cells->names, own->name, own->module, own->name));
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
