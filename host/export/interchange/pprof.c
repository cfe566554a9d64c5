/* A gzipped protocol buffer. */
#define ZLIB_CONST
#include <zlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "host/export/interchange/pprof.pb-c.h"
#include "host/export/interchange/pprof_fit.h"

#define MAX_LABELS 6
#define GZIP_WINDOW (MAX_WBITS + 16)
#define GZIP_MEMORY_LEVEL 8

struct document {
	const struct export_job *job;
	GHashTable *names;  /* of the functions that would otherwise have the same one */
	const char *notice; /* or NULL */
};

struct writer {
	const struct document *document;
	const struct pprof_store *store;
	GPtrArray *memory;
	GPtrArray *strings;
	GHashTable *string_index;
	GPtrArray *mappings, *functions, *locations; /* a message's id is its index plus 1 */
	GHashTable *index;			     /* of the mappings and the functions */
	uint64_t *location_ids; /* by their index in @store; 0 until one is used */
};

static void *allocate(struct writer *writer, size_t count, size_t size)
{
	void *memory = g_malloc0_n(count, size);

	g_ptr_array_add(writer->memory, memory);
	return memory;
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
	g_autofree char *key =
		g_strdup_printf("m%d %s\n%s", code->kind, code->build_id, code->name);
	Pprof__Mapping *mapping = g_hash_table_lookup(writer->index, key);
	const GArray *text = code->symtab->text;

	if (mapping)
		return mapping;
	mapping = allocate(writer, 1, sizeof(*mapping));
	pprof__mapping__init(mapping);
	g_hash_table_insert(writer->index, g_steal_pointer(&key), mapping);
	g_ptr_array_add(writer->mappings, mapping);
	mapping->id = writer->mappings->len;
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
	Pprof__Function *function = g_hash_table_lookup(writer->index, key);

	if (function)
		return function->id;
	function = allocate(writer, 1, sizeof(*function));
	pprof__function__init(function);
	function->name = add_string(writer, name);
	function->filename = add_string(writer, file);
	g_hash_table_insert(writer->index, g_steal_pointer(&key), function);
	g_ptr_array_add(writer->functions, function);
	return function->id = writer->functions->len;
}

static void add_lines(struct writer *writer, Pprof__Location *location,
		      const struct pprof_location *from)
{
	const struct profile_function *function = from->function;
	const char *name = g_hash_table_lookup(writer->document->names, function) ?: function->name;
	Pprof__Line *lines = allocate(writer, from->line_count, sizeof(*lines));

	location->n_line = from->line_count;
	location->line = allocate(writer, location->n_line, sizeof(void *));
	for (size_t i = 0; i < location->n_line; i++) {
		const struct pprof_line *line = &from->lines[i];

		pprof__line__init(location->line[i] = &lines[i]);
		lines[i].line = line->line;
		/* The outermost goes by its symbol, as in a report. */
		lines[i].function_id = add_function(writer, line->inlined ? 0 : function->id,
						    line->inlined ?: name, line->file ?: "");
	}
}

static uint64_t add_location(struct writer *writer, const struct pprof_location *from)
{
	Pprof__Mapping *mapping = from->code ? add_mapping(writer, from->code) : NULL;
	Pprof__Location *location = allocate(writer, 1, sizeof(*location));

	pprof__location__init(location);
	location->mapping_id = mapping ? mapping->id : 0;
	location->address = from->address;
	if (mapping && from->address) {
		mapping->memory_start = MIN(mapping->memory_start, from->address);
		mapping->memory_limit = MAX(mapping->memory_limit, from->address + 1);
	}
	if (mapping && (from->lines[0].file || from->line_count > 1))
		mapping->has_filenames = mapping->has_line_numbers = mapping->has_inline_frames =
			true;
	add_lines(writer, location, from);
	g_ptr_array_add(writer->locations, location);
	return location->id = writer->locations->len;
}

static void add_stack(struct writer *writer, Pprof__Sample *row, GBytes *stack)
{
	const uint32_t *frames = pprof_frames(stack, &row->n_location_id);

	row->location_id = allocate(writer, row->n_location_id, sizeof(uint64_t));
	for (size_t i = 0; i < row->n_location_id; i++) {
		uint64_t *id = &writer->location_ids[frames[i]];

		*id = *id ?: add_location(writer, writer->store->locations->pdata[frames[i]]);
		row->location_id[i] = *id;
	}
}

static Pprof__Label *add_label(struct writer *writer, Pprof__Sample *row, const char *key)
{
	Pprof__Label *label = allocate(writer, 1, sizeof(*label));

	pprof__label__init(label);
	label->key = add_string(writer, key);
	return row->label[row->n_label++] = label;
}

static void add_text(struct writer *writer, Pprof__Sample *row, const char *key, const char *text)
{
	if (text)
		add_label(writer, row, key)->str = add_string(writer, text);
}

/* As a number, of which Pyroscope makes no series. Without a unit, pprof would drop a zero. */
static void add_id(struct writer *writer, Pprof__Sample *row, const char *key, uint32_t id)
{
	Pprof__Label *label = id == PPROF_NO_ID ? NULL : add_label(writer, row, key);

	if (!label)
		return;
	label->num = id;
	label->num_unit = add_string(writer, "count");
}

static Pprof__Sample *new_sample(struct writer *writer, const struct pprof_sample *from)
{
	const struct pprof_labels *labels = &from->labels;
	Pprof__Sample *row = allocate(writer, 1, sizeof(*row));
	char vcpu[16];

	pprof__sample__init(row);
	row->n_value = 2;
	row->value = allocate(writer, row->n_value, sizeof(int64_t));
	row->value[0] = (int64_t)from->tally.samples;
	row->value[1] = (int64_t)from->tally.weight;
	add_stack(writer, row, from->stack);
	row->label = allocate(writer, MAX_LABELS, sizeof(void *));
	g_snprintf(vcpu, sizeof(vcpu), "%u", labels->vcpu);
	add_text(writer, row, "vcpu", labels->vcpu == PPROF_NO_ID ? NULL : vcpu);
	add_text(writer, row, "task", labels->task);
	add_id(writer, row, "pid", labels->pid);
	add_id(writer, row, "tid", labels->tid);
	add_text(writer, row, "context",
		 labels->context ? sample_context_name(labels->context) : NULL);
	add_text(writer, row, "phase", labels->phase);
	return row;
}

/* Pyroscope refuses a name with '-', and its queries join names with ':'. */
static Pprof__ValueType *value_type(struct writer *writer, const char *name, const char *unit)
{
	Pprof__ValueType *type = allocate(writer, 1, sizeof(*type));
	g_autofree char *plain =
		g_strcanon(g_strdup(name), G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');

	pprof__value_type__init(type);
	type->type = add_string(writer, plain);
	type->unit = add_string(writer, unit);
	return type;
}

static void describe(struct writer *writer, Pprof__Profile *message)
{
	const struct export_job *job = writer->document->job;
	const struct profile *profile = job->profile;
	bool is_time = profile->event->weighs_time;
	g_autofree char *text =
		g_strconcat(job->header, job->notes, writer->document->notice, NULL);
	g_auto(GStrv) lines = g_strsplit(g_strchomp(text), "\n", -1);

	message->period_type =
		value_type(writer, profile->event->used, is_time ? "nanoseconds" : "count");
	message->period = (int64_t)(profile->all.weight / MAX(profile->all.samples, 1));
	/* Readers show the last type unless they are told otherwise. */
	message->n_sample_type = 2;
	message->sample_type = allocate(writer, message->n_sample_type, sizeof(void *));
	message->sample_type[0] = value_type(writer, "samples", "count");
	message->sample_type[1] = message->period_type;
	message->time_nanos = (int64_t)(profile->facts->started * NS_PER_S);
	message->duration_nanos = (int64_t)profile->sampled_ns;
	message->comment = allocate(writer, g_strv_length(lines), sizeof(int64_t));
	for (char **line = lines; *line; line++)
		message->comment[message->n_comment++] = add_string(writer, *line);
}

static bool append_gzipped(GString *out, const uint8_t *packed, size_t size, GError **error)
{
	size_t start = out->len;
	z_stream stream = { 0 };
	int result = deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW,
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

/* Returns the size of the message. Sets @packed, unless that is NULL or the size is too large. */
static size_t pack(const struct document *document, const struct pprof_samples *samples,
		   uint8_t **packed)
{
	const struct recording *first = document->job->recordings->pdata[0];
	g_autoptr(GPtrArray) memory = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GPtrArray) strings = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GHashTable) string_index = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GPtrArray) mappings = g_ptr_array_new(), functions = g_ptr_array_new();
	g_autoptr(GPtrArray) locations = g_ptr_array_new();
	g_autoptr(GHashTable) index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autofree uint64_t *location_ids = g_new0(uint64_t, samples->store->locations->len);
	struct writer writer = { document, samples->store, memory,    strings, string_index,
				 mappings, functions,	   locations, index,   location_ids };
	Pprof__Profile message = PPROF__PROFILE__INIT;
	size_t size;

	add_string(&writer, "");
	/* The first mapping is taken for the main program. */
	for (guint i = 1; i < first->objects->len; i++) {
		const struct code *code = first->objects->pdata[i];

		if (code && code->kind == CODE_KERNEL)
			add_mapping(&writer, code);
	}
	message.sample = allocate(&writer, samples->rows->len, sizeof(void *));
	for (guint i = 0; i < samples->rows->len; i++)
		message.sample[message.n_sample++] = new_sample(&writer, samples->rows->pdata[i]);
	describe(&writer, &message);
	message.n_mapping = mappings->len;
	message.mapping = (Pprof__Mapping **)mappings->pdata;
	message.n_location = locations->len;
	message.location = (Pprof__Location **)locations->pdata;
	message.n_function = functions->len;
	message.function = (Pprof__Function **)functions->pdata;
	message.n_string_table = strings->len;
	message.string_table = (char **)strings->pdata;
	size = pprof__profile__get_packed_size(&message);
	if (packed && size <= INT32_MAX)
		pprof__profile__pack(&message, *packed = g_malloc(size));
	return size;
}

static size_t measure(const struct pprof_samples *samples, const void *document)
{
	return pack(document, samples, NULL);
}

static int compare_namesakes(const void *left, const void *right)
{
	const struct profile_function *a = *(void *const *)left, *b = *(void *const *)right;

	return strcmp(a->name, b->name) ?: strcmp(a->module, b->module) ?: strcmp(a->key, b->key);
}

/* @namesakes are sorted. They get their module if those differ, and within one module a number. */
static void name_apart(GHashTable *names, struct profile_function *const *namesakes, guint count)
{
	bool by_module = strcmp(namesakes[0]->module, namesakes[count - 1]->module) != 0;

	for (guint i = 0, number = 0; i < count; i++) {
		const struct profile_function *function = namesakes[i];
		GString *name = g_string_new(function->name);

		number = i && strcmp(function->module, namesakes[i - 1]->module) == 0 ? number + 1 :
											1;
		if (by_module && function->kind != FUNCTION_KERNEL)
			g_string_append_printf(name, " [%s]", function->module);
		if (number > 1)
			g_string_append_printf(name, " #%u", number);
		g_hash_table_insert(names, namesakes[i], g_string_free(name, false));
	}
}

/* Readers sum the functions that have one name. */
static GHashTable *name_namesakes(GPtrArray *functions)
{
	GHashTable *names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	struct profile_function **all = (struct profile_function **)functions->pdata;

	g_ptr_array_sort(functions, compare_namesakes);
	for (guint first = 0, end = 1; first < functions->len; first = end++) {
		while (end < functions->len && strcmp(all[first]->name, all[end]->name) == 0)
			end++;
		if (end - first > 1)
			name_apart(names, all + first, end - first);
	}
	return names;
}

static bool write_samples(const struct export_job *job, const struct pprof_samples *all,
			  GError **error)
{
	g_autoptr(GHashTable) names = name_namesakes(all->store->source->names->functions);
	struct document document = { job, names, NULL };
	const struct pprof_scale scale = { measure, &document };
	OWNED(pprof_samples) fitted = job->full ? NULL : pprof_fit(all, &scale);
	char *notice = fitted ? pprof_fit_describe(fitted) : NULL;
	g_autofree uint8_t *packed = NULL;
	size_t size;

	if (notice)
		g_ptr_array_add(job->notices, notice);
	document.notice = notice;
	size = pack(&document, fitted ?: all, &packed);
	if (!packed)
		return fail(error, "the profile is over the 2 GiB that pprof's format can hold\n"
				   "Select less of it, as with --time or --task.");
	return append_gzipped(job->out, packed, size, error);
}

bool export_pprof(const struct export_job *job, GError **error)
{
	OWNED(pprof_store) store = pprof_store_new();
	OWNED(pprof_samples) all = pprof_samples_read(store, job, error);
	const GPtrArray *warnings = store->source->names->warnings;
	char **places = job->options->debug_places;

	/* Warn of missing lines only if debug data was named. --inline has warned already. */
	if (places && *places && !job->options->inlined)
		for (guint i = 0; i < warnings->len; i++)
			g_ptr_array_add(job->notices, g_strdup(warnings->pdata[i]));
	return all && write_samples(job, all, error);
}
