#include "host/export/interchange/pprof_fit.h"

#include "base/sorted.h"
#include "base/text.h"

/* The defaults in Pyroscope's pkg/validation/limits.go. */
#define MAX_SAMPLES 16000
#define MAX_DEPTH 1000
/* It allows 4 MiB, but its rate limit lets in 2 MiB at once, with the labels of the request. */
#define MAX_SIZE (2 * MIB - 16 * KIB)
/* Each set of text labels is a series. It allows 5,000 in all, for every upload of ten minutes. */
#define MAX_SERIES 2500

/* The details that a profile can do without, the most valuable first. */
static const struct {
	unsigned detail, needs;
	unsigned growth; /* of the rows, allowed where stacks must lose frames anyway */
	const char *name;
} details[] = {
	{ PPROF_VCPU, 0, 2, "vcpu" },
	{ PPROF_CONTEXT, 0, 2, "context" },
	{ PPROF_PHASE, 0, 2, "phase" },
	{ PPROF_TASK, 0, 1, "task" },
	{ PPROF_INLINED, 0, 0, "inlined frames" },
	{ PPROF_IDS, 0, 0, "pid, tid" },
	{ PPROF_ADDRESSES, PPROF_INLINED, 0, "addresses, lines" },
};

static bool has_few_series(const struct pprof_samples *samples)
{
	OWNED(pprof_samples) series = pprof_samples_new(samples->store, 0);

	for (guint i = 0; i < samples->rows->len; i++) {
		struct pprof_sample key = {
			.labels = ((const struct pprof_sample *)samples->rows->pdata[i])->labels
		};

		key.labels.pid = key.labels.tid = 0;
		pprof_samples_add(series, &key);
	}
	return series->rows->len <= MAX_SERIES;
}

static bool fits(const struct pprof_samples *samples, const struct pprof_scale *scale)
{
	return samples && samples->rows->len <= MAX_SAMPLES && has_few_series(samples) &&
	       scale->measure(samples, scale->context) <= MAX_SIZE;
}

/* The @inner innermost and the @outer outermost frames of @stack, with a mark between them. */
static GBytes *omit_middle(struct pprof_store *store, GBytes *stack, size_t inner, size_t outer)
{
	size_t depth;
	const uint32_t *frames = pprof_frames(stack, &depth);
	g_autofree uint32_t *kept = g_new(uint32_t, inner + 1 + outer);

	memcpy(kept, frames, inner * sizeof(*kept));
	kept[inner] = PPROF_OMITTED;
	memcpy(kept + inner + 1, frames + depth - outer, outer * sizeof(*kept));
	return pprof_store_stack(store, kept, inner + 1 + outer);
}

static size_t depth_of(const struct pprof_sample *row)
{
	return g_bytes_get_size(row->stack) / sizeof(uint32_t);
}

/* Pyroscope would cut off the innermost frames, and charge their weight to a caller. */
static struct pprof_samples *limit_depth(const struct pprof_samples *samples)
{
	struct pprof_samples *limited = pprof_samples_new(samples->store, samples->details);

	for (guint i = 0; i < samples->rows->len; i++) {
		struct pprof_sample row = *(const struct pprof_sample *)samples->rows->pdata[i];

		if (depth_of(&row) > MAX_DEPTH)
			row.stack = omit_middle(samples->store, row.stack, MAX_DEPTH / 2,
						MAX_DEPTH / 2 - 1);
		pprof_samples_add(limited, &row);
	}
	return limited;
}

/* How many frames two stacks have in common, at each end. */
struct overlap {
	size_t inner, outer;
};

static struct overlap overlap_of(const struct pprof_sample *a, const struct pprof_sample *b)
{
	size_t a_depth, b_depth;
	const uint32_t *a_frames = pprof_frames(a->stack, &a_depth);
	const uint32_t *b_frames = pprof_frames(b->stack, &b_depth);
	size_t most = MIN(a_depth, b_depth);
	struct overlap same = { 0 };

	while (same.inner < most && a_frames[same.inner] == b_frames[same.inner])
		same.inner++;
	while (same.inner + same.outer < most &&
	       a_frames[a_depth - 1 - same.outer] == b_frames[b_depth - 1 - same.outer])
		same.outer++;
	return same;
}

/* No ids are left by now. */
static int compare_labels(const struct pprof_labels *a, const struct pprof_labels *b)
{
	int order = COMPARE(a->vcpu, b->vcpu) ?: COMPARE(a->context, b->context);

	return order ?: g_strcmp0(a->phase, b->phase) ?: g_strcmp0(a->task, b->task);
}

static int compare_frames(GBytes *a, GBytes *b)
{
	size_t a_depth, b_depth;
	const uint32_t *a_frames = pprof_frames(a, &a_depth), *b_frames = pprof_frames(b, &b_depth);
	int order = COMPARE(a_frames[0], b_frames[0]);

	for (size_t i = 1; !order && i <= MIN(a_depth, b_depth); i++)
		order = COMPARE(a_frames[a_depth - i], b_frames[b_depth - i]);
	return order ?: COMPARE(a_depth, b_depth);
}

/* By the innermost frame, and then from the root, so that neighbours have most in common. */
static int compare_stacks(const void *left, const void *right)
{
	const struct pprof_sample *a = *(void *const *)left, *b = *(void *const *)right;

	return compare_labels(&a->labels, &b->labels) ?: compare_frames(a->stack, b->stack);
}

/* The place between the row @index and the next. */
struct seam {
	guint index;
	double cost; /* of closing it: each frame that is lost, by its weight */
};

static int compare_seams(const void *left, const void *right)
{
	const struct seam *a = left, *b = right;

	return COMPARE(a->cost, b->cost) ?: COMPARE(a->index, b->index);
}

static double loss_of(const struct pprof_sample *row, struct overlap kept)
{
	return (double)row->tally.weight * (double)(depth_of(row) - kept.inner - kept.outer);
}

/* Those that leave each sample its labels and its innermost function, the cheapest first. */
static GArray *find_seams(const GPtrArray *rows)
{
	GArray *seams = g_array_new(false, false, sizeof(struct seam));

	for (guint i = 0; i + 1 < rows->len; i++) {
		const struct pprof_sample *a = rows->pdata[i], *b = rows->pdata[i + 1];
		struct overlap same = overlap_of(a, b);
		struct seam seam = { i, loss_of(a, same) + loss_of(b, same) };

		if (same.inner && compare_labels(&a->labels, &b->labels) == 0)
			g_array_append_val(seams, seam);
	}
	g_array_sort(seams, compare_seams);
	return seams;
}

/* As one sample, with the frames that all of them have at their ends. */
static void add_merged(struct pprof_samples *samples, struct pprof_sample *const *rows, guint count)
{
	struct pprof_sample merged = *rows[0];
	struct overlap kept = { MAX_DEPTH / 2, MAX_DEPTH / 2 - 1 };

	for (guint i = 1; i < count; i++) {
		struct overlap same = overlap_of(rows[0], rows[i]);

		kept = (struct overlap){ MIN(kept.inner, same.inner), MIN(kept.outer, same.outer) };
		tally_add(&merged.tally, rows[i]->tally);
	}
	if (count > 1)
		merged.stack = omit_middle(samples->store, merged.stack, kept.inner, kept.outer);
	pprof_samples_add(samples, &merged);
}

/* Stops short of @count if no two rows have the same labels and innermost function. */
static struct pprof_samples *merge_similar(const struct pprof_samples *sorted, const GArray *seams,
					   guint count)
{
	struct pprof_samples *merged = pprof_samples_new(sorted->store, sorted->details);
	const GPtrArray *rows = sorted->rows;
	g_autofree bool *closed = g_new0(bool, rows->len);

	for (guint i = 0; i < seams->len && i + count < rows->len; i++)
		closed[g_array_index(seams, struct seam, i).index] = true;
	for (guint first = 0, i = 0; i < rows->len; i++) {
		if (closed[i])
			continue;
		add_merged(merged, (struct pprof_sample **)rows->pdata + first, i + 1 - first);
		first = i + 1;
	}
	return merged;
}

static int compare_heaviest_first(const void *left, const void *right)
{
	const struct pprof_sample *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(b->tally.weight, a->tally.weight);
}

/* All but the @count heaviest lose their whole stack. */
static struct pprof_samples *keep_heaviest(struct pprof_samples *samples, guint count)
{
	struct pprof_samples *kept = pprof_samples_new(samples->store, samples->details);
	GBytes *omitted = pprof_store_stack(samples->store, &(uint32_t){ PPROF_OMITTED }, 1);

	g_ptr_array_sort(samples->rows, compare_heaviest_first);
	for (guint i = 0; i < samples->rows->len; i++) {
		struct pprof_sample row = *(const struct pprof_sample *)samples->rows->pdata[i];

		row.stack = i < count ? row.stack : omitted;
		pprof_samples_add(kept, &row);
	}
	return kept;
}

static struct pprof_samples *omit_frames(struct pprof_samples *samples,
					 const struct pprof_scale *scale)
{
	g_autoptr(GArray) seams = NULL;

	g_ptr_array_sort(samples->rows, compare_stacks);
	seams = find_seams(samples->rows);
	for (guint count = MIN(samples->rows->len, MAX_SAMPLES);; count = count * 7 / 8) {
		OWNED(pprof_samples) merged = merge_similar(samples, seams, count);
		OWNED(pprof_samples) fewer = keep_heaviest(merged, count);

		if (!count || fits(fewer, scale))
			return g_steal_pointer(&fewer);
	}
}

/*
 * Adds to @bare each detail with which it still fits. If it is too large already, adds the cheap
 * ones.
 */
static struct pprof_samples *add_details(const struct pprof_samples *all,
					 struct pprof_samples *bare,
					 const struct pprof_scale *scale)
{
	bool bare_fits = fits(bare, scale);
	size_t bare_rows = bare->rows->len;
	struct pprof_samples *best = bare;

	for (size_t i = 0; i < G_N_ELEMENTS(details) && (bare_fits || details[i].growth); i++) {
		size_t limit = bare_fits ? MAX_SAMPLES :
					   MAX(details[i].growth * bare_rows, best->rows->len);
		OWNED(pprof_samples) more = pprof_samples_keep(
			all, best->details | details[i].detail | details[i].needs, limit);

		if (bare_fits ? fits(more, scale) : more && has_few_series(more)) {
			pprof_samples_free(best);
			best = g_steal_pointer(&more);
		}
	}
	return best;
}

struct pprof_samples *pprof_fit(const struct pprof_samples *all, const struct pprof_scale *scale)
{
	OWNED(pprof_samples) shallow = limit_depth(all);
	OWNED(pprof_samples) fewer = NULL;

	if (fits(shallow, scale))
		return g_steal_pointer(&shallow);
	fewer = add_details(shallow, pprof_samples_keep(shallow, 0, SIZE_MAX), scale);
	return fits(fewer, scale) ? g_steal_pointer(&fewer) : omit_frames(fewer, scale);
}

static bool has_omitted(const struct pprof_sample *row)
{
	size_t depth;
	const uint32_t *frames = pprof_frames(row->stack, &depth);

	for (size_t i = 0; i < depth; i++)
		if (frames[i] == PPROF_OMITTED)
			return true;
	return false;
}

char *pprof_fit_describe(const struct pprof_samples *fitted)
{
	g_autoptr(GString) missing = g_string_new(NULL);
	struct tally all = { 0 }, omitted = { 0 };

	for (size_t i = 0; i < G_N_ELEMENTS(details); i++)
		if (details[i].detail & fitted->store->details & ~fitted->details)
			g_string_append_printf(missing, "%s%s", missing->len ? ", " : "",
					       details[i].name);
	for (guint i = 0; i < fitted->rows->len; i++) {
		const struct pprof_sample *row = fitted->rows->pdata[i];

		tally_add(&all, row->tally);
		if (has_omitted(row))
			tally_add(&omitted, row->tally);
	}
	if (omitted.samples)
		g_string_append_printf(
			missing,
			"%sthe frames marked " PPROF_OMITTED_NAME ", in %.3g%% of its weight",
			missing->len ? ", " : "", text_percent(omitted.weight, all.weight));
	if (!missing->len)
		return NULL;
	return g_strdup_printf(
		"to fit Pyroscope's limits, the profile leaves out: %s\n"
		"Give --full to keep all of it, or select less, as with --time or --task.",
		missing->str);
}
