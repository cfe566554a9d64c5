/* A gzipped protocol buffer, with one sample for each stack and set of labels. */
#include <inttypes.h>
#define ZLIB_CONST
#include <zlib.h>

#include "host/base/clock.h"
#include "host/base/text.h"
#include "host/export/interchange/pprof.pb-c.h"
#include "host/export/interchange/stacks.h"
#include "x86/error.h"

#define MAX_LABELS 6
#define GZIP_WINDOW (MAX_WBITS + 16)
#define GZIP_MEMORY_LEVEL 8

/* Messages, each of which is found again by a key. Ids count from 1. */
struct table {
	GPtrArray *rows;
	GHashTable *index;
};

/* It is hashed as bytes, so it has no padding. */
struct sample_key {
	uint32_t site; /* which belongs to one recording, as the other fields do */
	uint32_t task;
	const struct phase *phase;
	uint32_t vcpu;
	uint32_t context;
};

struct writer {
	struct stacks *stacks;
	GPtrArray *memory;
	GPtrArray *strings;
	GHashTable *string_index;
	struct table mappings, functions, locations, samples;
	GArray *site_locations;
};

static void *allocate(struct writer *writer, size_t count, size_t size)
{
	void *memory = g_malloc0_n(count, size);

	g_ptr_array_add(writer->memory, memory);
	return memory;
}

static struct table table_new(GHashFunc hash, GEqualFunc equal)
{
	return (struct table){ g_ptr_array_new_with_free_func(g_free),
			       g_hash_table_new_full(hash, equal, g_free, NULL) };
}

static void table_clear(struct table *table)
{
	g_ptr_array_unref(table->rows);
	g_hash_table_unref(table->index);
}

/* Takes over @key and @row. */
static uint64_t table_add(struct table *table, void *key, void *row)
{
	g_ptr_array_add(table->rows, row);
	g_hash_table_insert(table->index, key, row);
	return table->rows->len;
}

static guint hash_sample(const void *pointer)
{
	const struct sample_key *key = pointer;
	guint hash = key->site;

	hash = hash * 1000003 + key->task;
	hash = hash * 1000003 + key->vcpu;
	return hash * 1000003 + key->context + g_direct_hash(key->phase);
}

static gboolean equal_samples(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct sample_key)) == 0;
}

static int64_t add_string(struct writer *writer, const char *text)
{
	char *safe = text_escape(text);
	void *index;

	if (g_hash_table_lookup_extended(writer->string_index, safe, NULL, &index)) {
		g_free(safe);
		return GPOINTER_TO_UINT(index);
	}
	g_hash_table_insert(writer->string_index, safe, GUINT_TO_POINTER(writer->strings->len));
	g_ptr_array_add(writer->strings, safe);
	return writer->strings->len - 1;
}

/* Its addresses are the object's own, so that they are the same in every run. */
static Pprof__Mapping *add_mapping(struct writer *writer, const struct code *code)
{
	g_autofree char *key = g_strdup_printf("%d %s\n%s", code->kind, code->build_id, code->name);
	Pprof__Mapping *mapping = g_hash_table_lookup(writer->mappings.index, key);
	const GArray *text = code->symtab->text;

	if (mapping)
		return mapping;
	mapping = g_new(Pprof__Mapping, 1);
	pprof__mapping__init(mapping);
	mapping->id = table_add(&writer->mappings, g_steal_pointer(&key), mapping);
	mapping->filename = add_string(writer, code->name);
	mapping->build_id = add_string(writer, code->build_id);
	mapping->has_functions = true;
	mapping->memory_start = code->kind == CODE_KERNEL && text->len ? UINT64_MAX : 0;
	for (guint i = 0; i < text->len; i++) {
		const struct address_range *range = &g_array_index(text, struct address_range, i);

		mapping->memory_start = MIN(mapping->memory_start, range->start);
		mapping->memory_limit = MAX(mapping->memory_limit, range->end);
	}
	return mapping;
}

/* With a system name, pprof would "demangle" it, and drop whatever is in brackets. */
static uint64_t add_function(struct writer *writer, uint32_t namesake, const char *name,
			     const char *file)
{
	g_autofree char *key = g_strdup_printf("%u %zu %s%s", namesake, strlen(name), name, file);
	Pprof__Function *function = g_hash_table_lookup(writer->functions.index, key);

	if (function)
		return function->id;
	function = g_new(Pprof__Function, 1);
	pprof__function__init(function);
	function->name = add_string(writer, name);
	function->filename = add_string(writer, file);
	return function->id = table_add(&writer->functions, g_steal_pointer(&key), function);
}

static char *source_path(const struct source_frame *frame)
{
	if (frame->file && frame->directory && !g_path_is_absolute(frame->file))
		return g_build_filename(frame->directory, frame->file, NULL);
	return g_strdup(frame->file ?: "");
}

static void add_lines(struct writer *writer, Pprof__Location *location, const struct site *site,
		      Pprof__Mapping *mapping)
{
	struct source_frame frames[SOURCE_MAX_INLINED] = { 0 };
	unsigned count = sources_lookup(writer->stacks->sources, &site->place, frames);
	Pprof__Line *lines = allocate(writer, MAX(count, 1), sizeof(*lines));

	if (count && mapping)
		mapping->has_filenames = mapping->has_line_numbers = mapping->has_inline_frames =
			true;
	location->n_line = MAX(count, 1);
	location->line = allocate(writer, location->n_line, sizeof(void *));
	for (size_t i = 0; i < location->n_line; i++) {
		g_autofree char *file = source_path(&frames[i]);

		pprof__line__init(location->line[i] = &lines[i]);
		lines[i].line = frames[i].line;
		/* The outermost goes by its symbol, as in a report. */
		lines[i].function_id =
			i + 1 == location->n_line ?
				add_function(writer, site->function->id, site->function->name,
					     file) :
				add_function(writer, 0, frames[i].function ?: "[inlined]", file);
	}
}

static uint64_t add_location(struct writer *writer, const struct site *site)
{
	Pprof__Mapping *mapping = site->place.code ? add_mapping(writer, site->place.code) : NULL;
	uint64_t address = site->place.address, mapping_id = mapping ? mapping->id : 0;
	g_autofree char *key = g_strdup_printf("%" PRIx64 " %" PRIx64 " %x", mapping_id, address,
					       site->function->id);
	Pprof__Location *location = g_hash_table_lookup(writer->locations.index, key);

	if (location)
		return location->id;
	location = g_new(Pprof__Location, 1);
	pprof__location__init(location);
	location->mapping_id = mapping_id;
	location->address = address;
	if (mapping) {
		mapping->memory_start = MIN(mapping->memory_start, address);
		mapping->memory_limit = MAX(mapping->memory_limit, address + 1);
	}
	add_lines(writer, location, site, mapping);
	return location->id = table_add(&writer->locations, g_steal_pointer(&key), location);
}

static void add_stack(struct writer *writer, Pprof__Sample *row, uint32_t innermost)
{
	size_t depth = 0;

	for (uint32_t site = innermost; site; site = stacks_site(writer->stacks, site)->caller)
		depth++;
	row->location_id = allocate(writer, depth, sizeof(uint64_t));
	for (uint32_t site = innermost; site; site = stacks_site(writer->stacks, site)->caller) {
		uint64_t *id = stacks_slot(writer->site_locations, site);

		*id = *id ?: add_location(writer, stacks_site(writer->stacks, site));
		row->location_id[row->n_location_id++] = *id;
	}
}

static void add_label(struct writer *writer, Pprof__Sample *row, const char *key, const char *value)
{
	Pprof__Label *label = allocate(writer, 1, sizeof(*label));

	pprof__label__init(label);
	label->key = add_string(writer, key);
	label->str = add_string(writer, value);
	row->label[row->n_label++] = label;
}

/* As text: pprof drops a numeric label that is zero, such as that of the first vCPU. */
static void add_number_label(struct writer *writer, Pprof__Sample *row, const char *key,
			     uint32_t value)
{
	char text[16];

	g_snprintf(text, sizeof(text), "%u", value);
	add_label(writer, row, key, text);
}

static Pprof__Sample *new_sample(struct writer *writer, const struct sample_key *key)
{
	const struct task *task = recording_task(writer->stacks->recording, key->task);
	Pprof__Sample *row = g_new(Pprof__Sample, 1);

	pprof__sample__init(row);
	table_add(&writer->samples, g_memdup2(key, sizeof(*key)), row);
	row->n_value = 2;
	row->value = allocate(writer, row->n_value, sizeof(int64_t));
	add_stack(writer, row, key->site);
	row->label = allocate(writer, MAX_LABELS, sizeof(void *));
	add_number_label(writer, row, "vcpu", key->vcpu);
	if (task) {
		add_label(writer, row, "task", task->name);
		add_number_label(writer, row, "pid", task->pid);
		add_number_label(writer, row, "tid", task->tid);
	}
	if (key->context)
		add_label(writer, row, "context", sample_context_name(key->context));
	if (key->phase)
		add_label(writer, row, "phase", key->phase->name);
	return row;
}

static void add_sample(void *context, const struct sample *sample, uint32_t site)
{
	struct writer *writer = context;
	const struct sample_key key = { site, sample->task,
					recording_phase(writer->stacks->recording, sample->time_ns),
					sample->vcpu, sample->context };
	Pprof__Sample *row =
		g_hash_table_lookup(writer->samples.index, &key) ?: new_sample(writer, &key);

	row->value[0]++;
	row->value[1] = (int64_t)((uint64_t)row->value[1] + sample->period);
}

static Pprof__ValueType *value_type(struct writer *writer, const char *name, const char *unit)
{
	Pprof__ValueType *type = allocate(writer, 1, sizeof(*type));

	pprof__value_type__init(type);
	type->type = add_string(writer, name);
	type->unit = add_string(writer, unit);
	return type;
}

static void describe(struct writer *writer, const struct export_job *job, Pprof__Profile *message)
{
	const struct profile *profile = job->profile;
	bool is_time = strcmp(info_string(profile->event, "/unit"), "ns") == 0;
	g_autofree char *text = g_strconcat(job->header, job->notes, NULL);
	g_auto(GStrv) lines = g_strsplit(g_strchomp(text), "\n", -1);

	message->period_type = value_type(writer, info_string(profile->event, "/used"),
					  is_time ? "nanoseconds" : "count");
	message->period = (int64_t)(profile->all.weight / MAX(profile->all.samples, 1));
	/* Readers show the last type unless they are told otherwise. */
	message->n_sample_type = 2;
	message->sample_type = allocate(writer, message->n_sample_type, sizeof(void *));
	message->sample_type[0] = value_type(writer, "samples", "count");
	message->sample_type[1] = message->period_type;
	message->time_nanos = (int64_t)(info_number(profile->info, "/started") * NS_PER_S);
	message->duration_nanos = (int64_t)profile->sampled_ns;
	message->comment = allocate(writer, g_strv_length(lines), sizeof(int64_t));
	for (char **line = lines; *line; line++)
		message->comment[message->n_comment++] = add_string(writer, *line);
}

static bool append_gzipped(GString *out, const Pprof__Profile *message, GError **error)
{
	size_t size = pprof__profile__get_packed_size(message), start = out->len;
	g_autofree uint8_t *packed = NULL;
	z_stream stream = { 0 };
	int result;

	if (size > INT32_MAX)
		return fail(error, "the profile is over the 2 GiB that pprof's format can hold\n"
				   "Select less of it, as with --time or --task.");
	packed = g_malloc(size);
	pprof__profile__pack(message, packed);
	result = deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW,
			      GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY);
	if (result == Z_OK) {
		stream.next_in = packed;
		stream.avail_in = (uInt)size;
		stream.avail_out = (uInt)deflateBound(&stream, size);
		g_string_set_size(out, start + stream.avail_out);
		stream.next_out = (uint8_t *)out->str + start;
		result = deflate(&stream, Z_FINISH);
		g_string_set_size(out, start + stream.total_out);
		deflateEnd(&stream);
	}
	return result == Z_STREAM_END ||
	       fail(error, "cannot compress the profile: %s", zError(result));
}

static bool write_profile(struct writer *writer, const struct export_job *job, GError **error)
{
	const struct recording *first = job->recordings->pdata[0];
	Pprof__Profile message = PPROF__PROFILE__INIT;

	add_string(writer, "");
	/* The first mapping is taken for the main program. */
	for (guint i = 1; i < first->objects->len; i++) {
		const struct code *code = first->objects->pdata[i];

		if (code && code->kind == CODE_KERNEL)
			add_mapping(writer, code);
	}
	if (!stacks_read(writer->stacks, job, false, add_sample, writer, error))
		return false;
	describe(writer, job, &message);
	message.n_sample = writer->samples.rows->len;
	message.sample = (Pprof__Sample **)writer->samples.rows->pdata;
	message.n_mapping = writer->mappings.rows->len;
	message.mapping = (Pprof__Mapping **)writer->mappings.rows->pdata;
	message.n_location = writer->locations.rows->len;
	message.location = (Pprof__Location **)writer->locations.rows->pdata;
	message.n_function = writer->functions.rows->len;
	message.function = (Pprof__Function **)writer->functions.rows->pdata;
	message.n_string_table = writer->strings->len;
	message.string_table = (char **)writer->strings->pdata;
	return append_gzipped(job->out, &message, error);
}

bool export_pprof(const struct export_job *job, GError **error)
{
	OWNED(stacks) stacks = stacks_new();
	struct writer writer = {
		.stacks = stacks,
		.memory = g_ptr_array_new_with_free_func(g_free),
		.strings = g_ptr_array_new_with_free_func(g_free),
		.string_index = g_hash_table_new(g_str_hash, g_str_equal),
		.mappings = table_new(g_str_hash, g_str_equal),
		.functions = table_new(g_str_hash, g_str_equal),
		.locations = table_new(g_str_hash, g_str_equal),
		.samples = table_new(hash_sample, equal_samples),
		.site_locations = g_array_new(false, true, sizeof(uint64_t)),
	};
	bool written = write_profile(&writer, job, error);
	char **places = job->options->debug_places;

	/* Lines are missed only by one who named debug data, and --inline has said so already. */
	if (places && *places && !job->options->inlined)
		for (guint i = 0; i < stacks->warnings->len; i++)
			g_ptr_array_add(job->notices, g_strdup(stacks->warnings->pdata[i]));
	table_clear(&writer.mappings);
	table_clear(&writer.functions);
	table_clear(&writer.locations);
	table_clear(&writer.samples);
	g_array_unref(writer.site_locations);
	g_hash_table_unref(writer.string_index);
	g_ptr_array_unref(writer.strings);
	g_ptr_array_unref(writer.memory);
	return written;
}
