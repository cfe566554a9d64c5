/* gmon.out, as binutils' gprof reads it: histograms and arcs, at link-time addresses. */
#include "base/text.h"
#include "host/export/classic/hits.h"

#define TAG_HISTOGRAM 0
#define TAG_ARC 1
#define BIN_SIZE 2 /* gprof's own unit */
#define DIMENSION_SIZE 15

/* Past this gap between hits a new histogram begins, so that the file is not mostly zeros. */
#define MAX_GAP (16 * KIB)

static void put(GString *out, uint64_t value, size_t width)
{
	g_string_append_len(out, (const char *)&value, (gssize)width);
}

static void put_scale(const struct export_job *job, uint64_t period)
{
	uint64_t second = (uint64_t)profile_weight_per_second(job->profile);
	bool time = second;
	char dimension[DIMENSION_SIZE] = "";

	g_strlcpy(dimension, time ? "seconds" : "samples", sizeof(dimension));
	put(job->out, time ? MAX((second + period / 2) / period, 1) : 1, 4);
	g_string_append_len(job->out, dimension, sizeof(dimension));
	g_string_append_c(job->out, time ? 's' : '1');
}

/* A function at an odd address shares its first bin with the one before. */
static uint64_t bin_address(const struct hit *hit)
{
	return MAX(align_down(hit->place.address, BIN_SIZE),
		   align_up(hit->place.function->address, BIN_SIZE));
}

/* gprof adds up equal histograms, which is how a bin passes 65,535. Returns the ticks written. */
static uint64_t put_histograms(const struct export_job *job, const struct hits *hits, guint first,
			       guint end)
{
	uint64_t low = bin_address(hits_at(hits, first)), high = low, total = 0;
	g_autofree uint64_t *bins = NULL;
	size_t count;

	for (guint i = first; i < end; i++)
		high = MAX(high, bin_address(hits_at(hits, i)) + BIN_SIZE);
	count = (high - low) / BIN_SIZE;
	bins = g_new0(uint64_t, count + 1);
	for (guint i = first; i < end; i++) {
		bins[(bin_address(hits_at(hits, i)) - low) / BIN_SIZE] += hits_at(hits, i)->ticks;
		total += hits_at(hits, i)->ticks;
	}
	for (uint64_t left = total; left;) {
		put(job->out, TAG_HISTOGRAM, 1);
		put(job->out, low, 8);
		put(job->out, high, 8);
		put(job->out, count, 4);
		put_scale(job, hits->period);
		for (size_t bin = 0; bin < count; bin++) {
			uint64_t part = MIN(bins[bin], UINT16_MAX);

			put(job->out, part, 2);
			bins[bin] -= part;
			left -= part;
		}
	}
	return total;
}

static bool is_known(const struct hits *hits, guint index)
{
	return index < hits->hits->len && hits_at(hits, index)->place.code == hits->kernel &&
	       hits_at(hits, index)->place.function;
}

bool export_gmon(const struct export_job *job, GError **error)
{
	OWNED(resampler) resampler = resampler_new(job);
	OWNED(hits) hits = hits_collect(job, resampler, error);
	const struct symtab *symtab = hits ? hits->kernel->symtab : NULL;
	uint64_t ticks = 0;

	if (!hits)
		return false;
	g_string_append_len(job->out, "gmon\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", 20);
	for (guint first = 0, end; first < hits->hits->len; first = end) {
		end = first + 1;
		if (!is_known(hits, first))
			continue;
		while (is_known(hits, end) &&
		       hits_at(hits, end)->place.address - hits_at(hits, end - 1)->place.address <
			       MAX_GAP)
			end++;
		ticks += put_histograms(job, hits, first, end);
	}
	for (guint i = 0; i < hits->arcs->len; i++) {
		const struct arc *arc = &g_array_index(hits->arcs, struct arc, i);

		put(job->out, TAG_ARC, 1);
		put(job->out, arc->from, 8);
		put(job->out, arc->to, 8);
		put(job->out, MIN(arc->count, UINT32_MAX), 4);
	}
	hits_note_missing(job, hits->period, ticks, "gmon.out holds only the kernel's own text");
	if (hits->arcs->len && !hits->counted)
		text_add(job->notices,
			 "gprof's \"calls\" are the samples that passed through each call\nRecord "
			 "with --probe or --mode callgraph for true counts.");
	if (job->map)
		hits_write_map(hits,
			       (struct address_range){
				       symtab_function(symtab, 0)->low,
				       symtab_function(symtab, symtab->functions->len - 1)->end },
			       job);
	return true;
}
