#include "host/export/interchange/pprof_samples.h"

#include <inttypes.h>

struct reading {
	struct pprof_samples *samples;
	GArray *site_locations; /* 0 until it is known */
	GArray *site_stacks;
};

static char *location_key(const struct pprof_location *location)
{
	GString *key = g_string_new(NULL);

	g_string_printf(key, "%x %" PRIx64 " %s", location->function->id, location->address,
			location->code ? location->code->build_id : "");
	for (const struct pprof_line *line = location->lines;
	     line < location->lines + location->line_count; line++)
		g_string_append_printf(key, " %p %p", line->inlined, line->file);
	return g_string_free(key, false);
}

static struct pprof_location *location_new(unsigned line_count)
{
	struct pprof_location *location =
		g_malloc0(sizeof(*location) + line_count * sizeof(struct pprof_line));

	location->line_count = line_count;
	return location;
}

/* A copy of @from with only its outermost @line_count functions. */
static struct pprof_location *strip_location(const struct pprof_location *from, unsigned line_count)
{
	struct pprof_location *location = location_new(line_count);

	location->function = from->function;
	location->code = from->code;
	for (unsigned i = 0; i < line_count; i++)
		location->lines[i].inlined = from->lines[from->line_count - line_count + i].inlined;
	return location;
}

/* Takes over @location. */
static uint32_t add_location(struct pprof_store *store, struct pprof_location *location)
{
	g_autofree char *key = location_key(location);
	uint32_t index = GPOINTER_TO_UINT(g_hash_table_lookup(store->location_index, key));

	if (index) {
		g_free(location);
		return index;
	}
	index = store->locations->len;
	g_ptr_array_add(store->locations, location);
	g_hash_table_insert(store->location_index, g_steal_pointer(&key), GUINT_TO_POINTER(index));
	location->without_address =
		add_location(store, strip_location(location, location->line_count));
	location->without_inlined = add_location(store, strip_location(location, 1));
	store->details |= (location->line_count > 1 ? PPROF_INLINED : 0) |
			  (location->address ? PPROF_ADDRESSES : 0);
	return index;
}

static const char *intern(struct pprof_store *store, const char *text)
{
	return text ? g_string_chunk_insert_const(store->texts, text) : NULL;
}

static char *source_path(const struct source_frame *frame)
{
	if (frame->file && frame->directory && !g_path_is_absolute(frame->file))
		return g_build_filename(frame->directory, frame->file, NULL);
	return g_strdup(frame->file);
}

static struct pprof_location *locate(struct pprof_store *store, const struct site *site)
{
	struct source_frame frames[SOURCE_MAX_INLINED] = { 0 };
	unsigned count = sources_lookup(store->source->sources, &site->place, frames) ?: 1;
	struct pprof_location *location = location_new(count);

	location->function = site->function;
	location->code = site->place.code;
	location->address = site->place.address;
	for (unsigned i = 0; i < count; i++) {
		g_autofree char *file = source_path(&frames[i]);

		location->lines[i] = (struct pprof_line){
			intern(store, i + 1 < count ? frames[i].function ?: "[inlined]" : NULL),
			intern(store, file), frames[i].line
		};
	}
	return location;
}

struct pprof_store *pprof_store_new(void)
{
	struct pprof_store *store = g_new0(struct pprof_store, 1);
	struct pprof_location *omitted = location_new(1);

	store->source = stacks_new();
	store->locations = g_ptr_array_new_with_free_func(g_free);
	store->location_index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	store->stacks = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
					      (GDestroyNotify)g_bytes_unref, NULL);
	store->texts = g_string_chunk_new(64 * KIB);
	omitted->function = profile_function(store->source->names, PPROF_OMITTED_NAME,
					     PPROF_OMITTED_NAME, PPROF_OMITTED_NAME);
	g_ptr_array_add(store->locations, omitted);
	return store;
}

void pprof_store_free(struct pprof_store *store)
{
	stacks_free(store->source);
	g_ptr_array_unref(store->locations);
	g_hash_table_unref(store->location_index);
	g_hash_table_unref(store->stacks);
	g_string_chunk_free(store->texts);
	g_free(store);
}

GBytes *pprof_store_stack(struct pprof_store *store, const uint32_t *frames, size_t depth)
{
	g_autoptr(GBytes) stack = g_bytes_new(frames, depth * sizeof(*frames));
	GBytes *known = g_hash_table_lookup(store->stacks, stack);

	if (!known)
		g_hash_table_add(store->stacks, known = g_steal_pointer(&stack));
	return known;
}

struct pprof_samples *pprof_samples_new(struct pprof_store *store, unsigned details)
{
	struct row_table *table = ROW_TABLE_NEW(struct pprof_sample, tally);
	struct pprof_samples samples = { store, details, table, table->rows };

	return g_memdup2(&samples, sizeof(samples));
}

void pprof_samples_free(struct pprof_samples *samples)
{
	row_table_free(samples->table);
	g_free(samples);
}

void pprof_samples_add(struct pprof_samples *samples, const struct pprof_sample *sample)
{
	struct pprof_sample *row = row_table_get(samples->table, sample);

	tally_add(&row->tally, sample->tally);
}

static GBytes *stack_of(struct reading *reading, uint32_t innermost)
{
	struct pprof_store *store = reading->samples->store;
	g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint32_t));

	for (uint32_t site = innermost; site; site = stacks_site(store->source, site)->caller) {
		uint32_t *index = array_slot(reading->site_locations, site);

		if (!*index)
			*index = add_location(store,
					      locate(store, stacks_site(store->source, site)));
		g_array_append_val(frames, *index);
	}
	return pprof_store_stack(store, (const uint32_t *)frames->data, frames->len);
}

static void read_sample(void *context, const struct sample_row *sample, uint32_t site)
{
	struct reading *reading = context;
	struct pprof_store *store = reading->samples->store;
	const struct task *task = recording_task(store->source->recording, sample->task);
	const struct phase *phase = recording_phase(store->source->recording, sample->time_ns);
	GBytes **stack = array_slot(reading->site_stacks, site);
	const struct pprof_labels labels = {
		.task = intern(store, task ? task->name : NULL),
		.phase = intern(store, phase ? phase->name : NULL),
		.pid = task ? task->pid : PPROF_NO_ID,
		.tid = task ? task->tid : PPROF_NO_ID,
		.vcpu = sample->vcpu,
		.context = sample->context,
	};

	*stack = *stack ?: stack_of(reading, site);
	store->details |= PPROF_VCPU | (task ? PPROF_TASK | PPROF_IDS : 0) |
			  (phase ? PPROF_PHASE : 0) | (sample->context ? PPROF_CONTEXT : 0);
	pprof_samples_add(reading->samples,
			  &(struct pprof_sample){ *stack, labels, { 1, sample->period } });
}

struct pprof_samples *pprof_samples_read(struct pprof_store *store, const struct export_job *job,
					 GError **error)
{
	OWNED(pprof_samples) samples = pprof_samples_new(store, PPROF_ALL);
	g_autoptr(GArray) locations = g_array_new(false, true, sizeof(uint32_t));
	g_autoptr(GArray) stacks = g_array_new(false, true, sizeof(GBytes *));
	struct reading reading = { samples, locations, stacks };

	return stacks_read(store->source, job, false, read_sample, &reading, error) ?
		       g_steal_pointer(&samples) :
		       NULL;
}

static GBytes *strip_stack(struct pprof_store *store, GBytes *stack, unsigned details)
{
	size_t depth;
	const uint32_t *frames = pprof_frames(stack, &depth);
	g_autofree uint32_t *stripped = NULL;

	if (details & PPROF_ADDRESSES)
		return stack;
	stripped = g_new(uint32_t, depth);
	for (size_t i = 0; i < depth; i++) {
		const struct pprof_location *location = store->locations->pdata[frames[i]];

		stripped[i] = details & PPROF_INLINED ? location->without_address :
							location->without_inlined;
	}
	return pprof_store_stack(store, stripped, depth);
}

static struct pprof_labels strip_labels(const struct pprof_labels *labels, unsigned details)
{
	return (struct pprof_labels){
		.task = details & PPROF_TASK ? labels->task : NULL,
		.phase = details & PPROF_PHASE ? labels->phase : NULL,
		.pid = details & PPROF_IDS ? labels->pid : PPROF_NO_ID,
		.tid = details & PPROF_IDS ? labels->tid : PPROF_NO_ID,
		.vcpu = details & PPROF_VCPU ? labels->vcpu : PPROF_NO_ID,
		.context = details & PPROF_CONTEXT ? labels->context : 0,
	};
}

struct pprof_samples *pprof_samples_keep(const struct pprof_samples *samples, unsigned details,
					 size_t limit)
{
	OWNED(pprof_samples) kept = pprof_samples_new(samples->store, details);
	g_autoptr(GHashTable) stripped = g_hash_table_new(NULL, NULL);

	for (guint i = 0; i < samples->rows->len && kept->rows->len <= limit; i++) {
		const struct pprof_sample *row = samples->rows->pdata[i];
		GBytes *stack = g_hash_table_lookup(stripped, row->stack);

		if (!stack) {
			stack = strip_stack(samples->store, row->stack, details);
			g_hash_table_insert(stripped, row->stack, stack);
		}
		pprof_samples_add(kept, &(struct pprof_sample){ stack,
								strip_labels(&row->labels, details),
								row->tally });
	}
	return kept->rows->len <= limit ? g_steal_pointer(&kept) : NULL;
}
