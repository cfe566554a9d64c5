#include "host/export/classic/hits.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/sorted.h"
#include "base/text.h"
#include "host/profile/calls.h"

/* util-linux reads lines of up to 127 bytes from a map, and refuses longer ones. */
#define MAX_MAP_NAME 106

struct hits *hits_new(const struct code *kernel)
{
	const struct symtab *symtab = kernel->symtab;
	struct hits *hits = g_new0(struct hits, 1);
	guint count = symtab->functions->len;

	hits->kernel = kernel;
	hits->text.start = symtab_address(symtab, "_stext") ?:
				   count		    ? symtab_function(symtab, 0)->low :
							      0;
	hits->text.end = symtab_address(symtab, "_etext") ?:
				 count ? symtab_function(symtab, count - 1)->end :
					 0;
	hits->text.end = CLAMP(hits->text.end, hits->text.start, hits->text.start + CODE_MAX_SIZE);
	hits->period = 1;
	hits->hits = g_array_new(false, false, sizeof(struct hit));
	hits->arcs = g_array_new(false, false, sizeof(struct arc));
	return hits;
}

void hits_free(struct hits *hits)
{
	g_array_unref(hits->hits);
	g_array_unref(hits->arcs);
	g_free(hits);
}

bool hits_in_text(const struct hits *hits, const struct hit *hit)
{
	return hit->place.code == hits->kernel && hit->place.function &&
	       hit->place.address >= hits->text.start && hit->place.address < hits->text.end;
}

struct collector {
	struct hits *hits;
	const struct recording *recording;
	GHashTable *by_name; /* the kernel's functions, once another build needs them */
	uint64_t *weights;   /* by frame */
};

static const struct function *namesake(struct collector *collector, const char *name)
{
	const struct symtab *symtab = collector->hits->kernel->symtab;

	if (!g_hash_table_size(collector->by_name))
		for (guint i = symtab->functions->len; i-- > 0;)
			g_hash_table_insert(
				collector->by_name,
				(char *)symtab_function_name(symtab, symtab_function(symtab, i)),
				(void *)symtab_function(symtab, i));
	return g_hash_table_lookup(collector->by_name, name);
}

/* Padding belongs to the function after it, but other tools would give it to the one before. */
static struct place place_of(struct collector *collector, uint32_t frame)
{
	struct place place = recording_place(collector->recording, frame);
	const struct code *kernel = collector->hits->kernel;
	const struct function *own = place.function;
	uint64_t offset = own ? place.address - MIN(place.address, own->address) : 0;

	if (own && place.code->kind == CODE_KERNEL && place.code != kernel) {
		const char *name = symtab_function_name(place.code->symtab, own);

		place.function = symtab_function_at(kernel->symtab, own->address);
		if (!place.function ||
		    strcmp(symtab_function_name(kernel->symtab, place.function), name) != 0)
			place.function = namesake(collector, name);
		place.code = place.function ? kernel : NULL;
	}
	if (place.function)
		place.address = MIN(place.function->address + offset, place.function->end - 1);
	return place;
}

static void weigh(void *context, const struct sample_row *sample)
{
	if (sample->state == SAMPLE_KERNEL)
		((uint64_t *)context)[sample->stack] += sample->period;
}

static void add_arcs(struct collector *collector)
{
	uint64_t *weights = collector->weights;
	struct hits *hits = collector->hits;

	for (guint frame = collector->recording->frames->len; frame-- > 1;) {
		uint32_t caller = recording_frame(collector->recording, frame)->caller;
		struct place from, to;

		if (!weights[frame] || !caller)
			continue;
		weights[caller] += weights[frame];
		from = place_of(collector, caller);
		to = place_of(collector, frame);
		if (from.code == hits->kernel && to.code == hits->kernel && from.function &&
		    to.function)
			g_array_append_vals(
				hits->arcs,
				&(struct arc){ from.address, to.function->address, weights[frame] },
				1);
	}
}

static uint64_t code_rank(const struct code *code)
{
	return code ? (uint64_t)code->kind << 32 | code->region.object : UINT64_MAX;
}

static int compare_hits(const void *left, const void *right)
{
	const struct place *a = &((const struct hit *)left)->place,
			   *b = &((const struct hit *)right)->place;

	return COMPARE(code_rank(a->code), code_rank(b->code))	       ?:
		       COMPARE((uintptr_t)a->code, (uintptr_t)b->code) ?:
		       COMPARE(a->address, b->address);
}

static int compare_arcs(const void *left, const void *right)
{
	const struct arc *a = left, *b = right;

	return COMPARE(a->to, b->to) ?: COMPARE(a->from, b->from);
}

static void resample(struct hits *hits, struct resampler *resampler)
{
	struct hit *hit = (struct hit *)hits->hits->data;
	struct arc *arc = (struct arc *)hits->arcs->data;
	guint kept = 0;

	hits->period = resampler->period;
	g_array_sort(hits->hits, compare_hits);
	for (guint i = 0; i < hits->hits->len; i++) {
		hit[i].ticks =
			resampler_ticks(resampler, (uintptr_t)hit[i].place.function, hit[i].ticks);
		if (kept && compare_hits(&hit[kept - 1], &hit[i]) == 0)
			hit[kept - 1].ticks += hit[i].ticks;
		else if (hit[i].ticks)
			hit[kept++] = hit[i];
	}
	g_array_set_size(hits->hits, kept);
	g_array_sort(hits->arcs, compare_arcs);
	kept = 0;
	for (guint i = 0; i < hits->arcs->len; i++) {
		if (!hits->counted)
			arc[i].count = resampler_ticks(resampler, arc[i].to, arc[i].count);
		if (kept && compare_arcs(&arc[kept - 1], &arc[i]) == 0)
			arc[kept - 1].count += arc[i].count;
		else if (arc[i].count)
			arc[kept++] = arc[i];
	}
	g_array_set_size(hits->arcs, kept);
}

/* A run can have several, of which the first may have no symbols yet. */
static const struct code *find_kernel(const struct recording *recording)
{
	for (guint i = 1; i < recording->objects->len; i++) {
		const struct code *code = recording->objects->pdata[i];

		if (code->kind == CODE_KERNEL && code->symtab->functions->len)
			return code;
	}
	return NULL;
}

/* Until they are resampled, ticks and counts hold weights. */
static bool add_recording(struct hits *hits, const struct recording *recording,
			  const struct profile_options *options, GHashTable *by_name,
			  GError **error)
{
	g_autofree uint64_t *weights = g_new0(uint64_t, recording->frames->len);
	struct collector collector = { hits, recording, by_name, weights };
	struct selection calls;

	if (!selection_read(&options->selection, recording, weigh, weights, error))
		return false;
	for (guint frame = 0; frame < recording->frames->len; frame++)
		if (weights[frame])
			g_array_append_vals(
				hits->hits,
				&(struct hit){ place_of(&collector, frame), weights[frame] }, 1);
	if (hits->counted) {
		memset(weights, 0, recording->frames->len * sizeof(*weights));
		if (calls_select(recording, options, &calls) &&
		    !selection_read(&calls, recording, weigh, weights, error))
			return false;
	}
	add_arcs(&collector);
	return true;
}

struct hits *hits_collect(const struct export_job *job, struct resampler *resampler, GError **error)
{
	const struct code *kernel = find_kernel(job->recordings->pdata[0]);
	g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
	OWNED(hits) hits = kernel ? hits_new(kernel) : NULL;
	struct selection calls;

	if (!hits)
		return fail_null(
			error,
			"the recording has no kernel symbols\nRecord with --vmlinux or --map.");
	hits->counted = calls_select(job->recordings->pdata[0], job->options, &calls);
	for (guint i = 0; i < job->recordings->len; i++)
		if (!add_recording(hits, job->recordings->pdata[i], job->options, by_name, error))
			return NULL;
	resample(hits, resampler);
	return g_steal_pointer(&hits);
}

void hits_note_missing(const struct export_job *job, uint64_t period, uint64_t ticks,
		       const char *why)
{
	double missing = 100 - text_percent(ticks * period, job->profile->all.weight);

	if (job->profile->all.weight && missing >= 0.05)
		text_add(job->notices, "%.1f%% of the profile is left out: %s", missing, why);
}

void hits_write_map(const struct hits *hits, struct address_range range,
		    const struct export_job *job)
{
	const struct symtab *symtab = hits->kernel->symtab;
	unsigned cut = 0;

	g_string_append_printf(job->map, "%016" PRIx64 " T _stext\n", range.start);
	for (guint i = 0; i < symtab->functions->len; i++) {
		const struct function *function = symtab_function(symtab, i);
		g_autofree char *safe = text_escape(symtab_function_name(symtab, function));
		g_autoptr(GString) name = g_string_new(*safe ? safe : "?");

		if (function->address < range.start || function->address >= range.end)
			continue;
		g_string_replace(name, " ", "\\x20", 0);
		cut += name->len > MAX_MAP_NAME;
		g_string_append_printf(job->map, "%016" PRIx64 " T %.*s\n", function->address,
				       MAX_MAP_NAME, name->str);
	}
	g_string_append_printf(job->map, "%016" PRIx64 " T _etext\n", range.end);
	if (cut)
		text_add(job->notices,
			 "%u names in the map are cut to %d bytes, the most that readprofile takes",
			 cut, MAX_MAP_NAME);
}
