#include "host/profile/recording.h"

#include <xxhash.h>
#include <zstd.h>

#include "base/encode.h"
#include "base/error.h"
#include "base/file.h"
#include "base/sorted.h"
#include "host/profile/migrate.h"
#include "host/profile/selection.h"
#include "symbols/debug/demangle.h"
#include "symbols/debug/perf_map.h"
#include "symbols/linux/code_user.h"

#define MAX_INFO_SIZE (4 * MIB)

struct chunk {
	struct chunk_header header;
	struct bytes stored;
};

static bool take_chunk(struct cursor *cursor, struct chunk *chunk)
{
	struct bytes header = cursor_bytes(cursor, sizeof(chunk->header));

	if (!header.data)
		return false;
	memcpy(&chunk->header, header.data, header.size);
	chunk->stored = cursor_bytes(cursor, chunk->header.stored_size);
	return !cursor->failed;
}

static bool is_intact(const struct chunk *chunk)
{
	size_t covered = sizeof(chunk->header) - sizeof(chunk->header.checksum);

	return XXH3_64bits(chunk->stored.data - covered, covered + chunk->stored.size) ==
	       chunk->header.checksum;
}

static bool fail_chunk(const struct recording *recording, size_t offset, const char *fault,
		       GError **error)
{
	return fail(error, "the chunk at byte %zu of '%s' %s\nRecord it again.", offset,
		    recording->path, fault ?: "is malformed");
}

/* Points @cursor at the contents of the chunk at @offset, in @buffer. */
static bool unpack(const struct recording *recording, size_t offset, GByteArray *buffer,
		   struct cursor *cursor, GError **error)
{
	struct cursor file = { .bytes = bytes_of(recording->file), .position = offset };
	struct chunk chunk;

	if (!take_chunk(&file, &chunk))
		return fail_chunk(recording, offset, NULL, error);
	if (chunk.header.size > FORMAT_MAX_CHUNK)
		return fail_chunk(recording, offset, "is over the limit on a chunk's size", error);
	g_byte_array_set_size(buffer, chunk.header.size + 1);
	*cursor = (struct cursor){ .bytes = { buffer->data, chunk.header.size } };
	return ZSTD_decompress(buffer->data, chunk.header.size, chunk.stored.data,
			       chunk.stored.size) == chunk.header.size ||
	       fail_chunk(recording, offset, NULL, error);
}

static bool exceed(struct recording *recording, const char *fault)
{
	recording->excess = fault;
	return false;
}

/* A later chunk replaces the keys that it has. */
static bool read_info(struct recording *recording, struct cursor *cursor)
{
	g_autoptr(json_object) update = cursor->bytes.size <= MAX_INFO_SIZE ?
						json_tokener_parse(cursor_string(cursor)) :
						NULL;

	if (!json_object_is_type(update, json_type_object))
		return false;
	recording->new_facts =
		json_copy_members(recording->new_facts ?: json_object_new_object(), update);
	return true;
}

static bool read_object(struct recording *recording, struct cursor *cursor)
{
	uint64_t id = cursor_varint(cursor), kind = cursor_varint(cursor);
	const char *name = cursor_string(cursor), *path = cursor_string(cursor);
	const char *build_id = cursor_string(cursor), *version;
	struct symtab *symtab;
	struct code *code;

	if (id == RECORDING_MAX_OBJECTS)
		return exceed(recording, "is over the limit on objects");
	if (id != recording->objects->len || kind > CODE_USER || !(symtab = symtab_decode(cursor)))
		return false;
	code = code_new((enum code_kind)kind, name, symtab);
	code->path = *path ? g_strdup(path) : NULL;
	code->build_id = g_strdup(build_id);
	version = cursor_left(cursor) ? cursor_string(cursor) : "";
	code->file_version = *version ? g_strdup(version) : NULL;
	code->region.is_32bit = cursor_left(cursor) && cursor_varint(cursor);
	code->region.object = (uint32_t)id;
	g_ptr_array_add(recording->objects, code);
	return true;
}

static bool read_code(struct recording *recording, struct cursor *cursor)
{
	while (cursor_left(cursor)) {
		uint64_t object = cursor_varint(cursor), address = cursor_varint(cursor);
		uint64_t gva = cursor_varint(cursor);
		struct bytes bytes = decode_blob(cursor);
		struct function_bytes *function;

		if (!bytes.size || !object || object >= recording->objects->len)
			return false;
		function = g_malloc(sizeof(*function) + bytes.size);
		*function = (struct function_bytes){ (uint32_t)object, address, gva, bytes.size };
		memcpy(function->data, bytes.data, bytes.size);
		g_ptr_array_add(recording->functions, function);
	}
	return true;
}

static bool read_perf_map(struct recording *recording, struct cursor *cursor)
{
	uint64_t object = cursor_varint(cursor);
	struct bytes lines = decode_blob(cursor);
	GByteArray *map = g_hash_table_lookup(recording->perf_maps, GSIZE_TO_POINTER(object));

	if (!object || object >= recording->objects->len ||
	    !code_is_jit(recording->objects->pdata[object]))
		return false;
	recording->perf_maps_size += lines.size;
	if (recording->perf_maps_size > PERF_MAP_MAX_TOTAL)
		return exceed(recording, "is over the limit on perf maps");
	if (!map)
		g_hash_table_insert(recording->perf_maps, GSIZE_TO_POINTER(object),
				    map = g_byte_array_new());
	encode_bytes(map, lines.data, lines.size);
	g_hash_table_insert(recording->grown_maps, recording->objects->pdata[object], map);
	return true;
}

static gboolean name_jit_code(void *code, void *map, void *unused)
{
	code_name_jit(code, bytes_of_array(map));
	return true;
}

static bool read_tasks(struct recording *recording, struct cursor *cursor)
{
	while (cursor_left(cursor) && recording->tasks->len < RECORDING_MAX_TASKS) {
		struct task task = { .pid = (uint32_t)cursor_varint(cursor) };

		task.tid = (uint32_t)cursor_varint(cursor);
		g_strlcpy(task.name, cursor_string(cursor), sizeof(task.name));
		g_array_append_val(recording->tasks, task);
	}
	return !cursor_left(cursor) || exceed(recording, "is over the limit on tasks");
}

static bool add_fields(struct recording *recording, struct bytes packed)
{
	packed.data = (uint8_t *)g_string_chunk_insert_len(
		recording->texts, (const char *)packed.data ?: "", (gssize)packed.size);
	g_array_append_val(recording->fields, packed);
	recording->texts_size += sizeof(packed) + packed.size;
	return recording->texts_size < RECORDING_MAX_FIELDS ||
	       exceed(recording, "is over the limit on fields");
}

static bool read_fields(struct recording *recording, struct cursor *cursor)
{
	while (cursor_left(cursor))
		if (!add_fields(recording, decode_blob(cursor)))
			return false;
	return true;
}

static bool read_text_fields(struct recording *recording, struct cursor *cursor)
{
	struct values values;

	while (cursor_left(cursor))
		if (!add_fields(recording, migrate_fields(cursor_string(cursor), &values)))
			return false;
	return true;
}

static bool read_frames(struct recording *recording, struct cursor *cursor)
{
	uint64_t address = 0;

	while (cursor_left(cursor)) {
		uint32_t index = recording->frames->len;
		uint64_t distance = cursor_varint(cursor), object = cursor_varint(cursor);
		struct stack_node node = { .flags = (uint16_t)cursor_varint(cursor) };

		if (distance > index || object >= recording->objects->len)
			return false;
		if (index == RECORDING_MAX_FRAMES)
			return exceed(recording, "is over the limit on distinct frames");
		node.address = address = decode_difference(cursor, address);
		node.object = (uint32_t)object;
		node.caller = distance ? index - (uint32_t)distance : 0;
		node.depth = (uint16_t)(recording_frame(recording, node.caller)->depth + 1);
		if (node.depth > RECORDING_MAX_DEPTH)
			return exceed(recording, "is over the limit on a stack's depth");
		g_array_append_val(recording->frames, node);
	}
	return true;
}

static bool read_mark(struct recording *recording, struct cursor *cursor)
{
	struct phase phase = { .start_ns = cursor_varint(cursor) };
	uint64_t kind = cursor_varint(cursor);

	if (kind == MARK_RESET)
		recording->reset_ns = phase.start_ns;
	if (kind == MARK_RESET || kind == MARK_START)
		recording->origin_ns = phase.start_ns;
	if (kind != MARK_PHASE)
		return true;
	phase.name = g_string_chunk_insert(recording->texts, cursor_string(cursor));
	g_array_append_val(recording->phases, phase);
	return true;
}

static bool (*const readers[])(struct recording *recording, struct cursor *cursor) = {
	[CHUNK_INFO] = read_info,	  [CHUNK_OBJECT] = read_object,
	[CHUNK_CODE] = read_code,	  [CHUNK_TASKS] = read_tasks,
	[CHUNK_FRAMES] = read_frames,	  [CHUNK_MARK] = read_mark,
	[CHUNK_FIELDS] = read_fields,	  [CHUNK_TEXT_FIELDS] = read_text_fields,
	[CHUNK_PERF_MAP] = read_perf_map,
};

static bool read_chunk(struct recording *recording, const struct chunk *chunk, size_t offset,
		       GByteArray *buffer, GError **error)
{
	uint16_t type = chunk->header.type;
	struct cursor cursor;

	if (type == CHUNK_SAMPLES) {
		g_array_append_val(recording->sample_chunks, offset);
		return true;
	}
	if (type < G_N_ELEMENTS(readers) && readers[type])
		return unpack(recording, offset, buffer, &cursor, error) &&
		       ((readers[type](recording, &cursor) && !cursor.failed) ||
			fail_chunk(recording, offset, recording->excess, error));
	if (chunk->header.flags & CHUNK_REQUIRED)
		return fail(error,
			    "'%s' has a chunk of type %u, which this version cannot read\n"
			    "Use the tprof-vm that made it, or a later one.",
			    recording->path, type);
	return true;
}

static bool read_chunks(struct recording *recording, struct cursor *cursor, GError **error)
{
	g_autoptr(GByteArray) buffer = g_byte_array_new();
	struct chunk chunk;

	for (;;) {
		size_t offset = cursor->position;
		bool whole = take_chunk(cursor, &chunk);

		recording->size = offset;
		if (!whole || !is_intact(&chunk)) {
			recording->damage = g_strdup_printf("'%s' is %s at byte %zu; only what was "
							    "recorded before that is shown",
							    recording->path,
							    whole ? "damaged" : "cut off", offset);
			return true;
		}
		if (chunk.header.type == CHUNK_END)
			return true;
		if (!read_chunk(recording, &chunk, offset, buffer, error))
			return false;
	}
}

/* Takes in what the chunks that were just read say about the whole recording. */
static void finish_reading(struct recording *recording)
{
	g_autoptr(json_object) update = g_steal_pointer(&recording->new_facts);
	struct run_facts *earlier = recording->facts;

	g_hash_table_foreach_remove(recording->grown_maps, name_jit_code, NULL);
	if (earlier && !update)
		return;
	recording->facts = facts_read(earlier, update);
	run_facts_free(earlier);
}

static bool read_file(struct recording *recording, GError **error)
{
	struct cursor cursor = { .bytes = bytes_of(recording->file) };
	uint64_t version;

	if (!bytes_match(cursor_bytes(&cursor, FORMAT_MAGIC_SIZE), 0, FORMAT_MAGIC,
			 FORMAT_MAGIC_SIZE))
		return fail(error,
			    "'%s' is not a tprof-vm recording\nMake one with 'tprof-vm --kernel "
			    "IMAGE'.",
			    recording->path);
	version = cursor_uint(&cursor, 4);
	if (!cursor.failed && (!version || version > FORMAT_VERSION))
		return fail(error,
			    "'%s' has format version %u, and this tprof-vm reads up to %d\n"
			    "Use the tprof-vm that made it, or a later one.",
			    recording->path, (unsigned)version, FORMAT_VERSION);
	if (!read_chunks(recording, &cursor, error))
		return false;
	finish_reading(recording);
	if (!recording->facts->event_count)
		return fail(error,
			    "'%s' is cut off or damaged before its first sample\nRecord it again.",
			    recording->path);
	migrate_sampled_time(recording);
	return true;
}

struct recording *recording_open(const char *path, GError **error)
{
	OWNED(recording) recording = g_new0(struct recording, 1);

	recording->path = g_strdup(path);
	recording->objects = g_ptr_array_new_with_free_func((GDestroyNotify)code_unref);
	recording->frames = g_array_new(false, true, sizeof(struct stack_node));
	recording->tasks = g_array_new(false, true, sizeof(struct task));
	recording->functions = g_ptr_array_new_with_free_func(g_free);
	recording->phases = g_array_new(false, false, sizeof(struct phase));
	recording->sample_chunks = g_array_new(false, false, sizeof(size_t));
	recording->fields = g_array_new(false, true, sizeof(struct bytes));
	recording->perf_maps =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_byte_array_unref);
	recording->grown_maps = g_hash_table_new(NULL, NULL);
	recording->demangled = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	recording->texts = g_string_chunk_new(64 * KIB);
	g_array_set_size(recording->fields, 1);
	g_ptr_array_add(recording->objects, NULL);
	g_array_set_size(recording->frames, 1);
	g_array_set_size(recording->tasks, 1);
	recording->file = file_map(path, error);
	return recording->file && read_file(recording, error) ? g_steal_pointer(&recording) : NULL;
}

bool recording_follow(struct recording *recording, GError **error)
{
	g_autoptr(GBytes) file = file_map(recording->path, error);
	struct cursor cursor = { .bytes = bytes_of(file), .position = recording->size };
	bool read;

	if (!file)
		return false;
	if (cursor.bytes.size < recording->size)
		return fail(error, "'%s' shrank while it was being read", recording->path);
	g_bytes_unref(recording->file);
	recording->file = g_steal_pointer(&file);
	g_clear_pointer(&recording->damage, g_free);
	read = read_chunks(recording, &cursor, error);
	finish_reading(recording);
	g_clear_pointer(&recording->damage, g_free);
	return read;
}

void recording_free(struct recording *recording)
{
	g_free(recording->path);
	run_facts_free(recording->facts);
	json_object_put(recording->new_facts);
	g_free(recording->damage);
	g_ptr_array_unref(recording->objects);
	g_array_unref(recording->frames);
	g_array_unref(recording->tasks);
	g_array_unref(recording->fields);
	g_string_chunk_free(recording->texts);
	g_hash_table_unref(recording->perf_maps);
	g_hash_table_unref(recording->grown_maps);
	g_hash_table_unref(recording->demangled);
	g_ptr_array_unref(recording->functions);
	g_array_unref(recording->phases);
	g_array_unref(recording->sample_chunks);
	g_bytes_unref(recording->file);
	g_free(recording);
}

static bool decode_sample(const struct recording *recording, struct cursor *columns, unsigned count,
			  struct sample_row *sample)
{
	uint64_t values[COLUMN_COUNT] = { 0 };
	bool failed;

	values[COLUMN_TIME] = decode_difference(&columns[COLUMN_TIME], sample->time_ns);
	failed = columns[COLUMN_TIME].failed || count <= COLUMN_STACK;
	for (unsigned column = COLUMN_TIME + 1; column < count; failed |= columns[column++].failed)
		values[column] = cursor_varint(&columns[column]);
	*sample = (struct sample_row){
		.time_ns = values[COLUMN_TIME],
		.period = values[COLUMN_PERIOD],
		.instructions = values[COLUMN_INSTRUCTIONS],
		.nested_ns = values[COLUMN_NESTED],
		.vcpu = (uint16_t)values[COLUMN_VCPU],
		.event = (uint8_t)values[COLUMN_EVENT],
		.state = (uint8_t)values[COLUMN_STATE],
		.flags = (uint8_t)values[COLUMN_FLAGS],
		.context = (uint8_t)values[COLUMN_CONTEXT],
		.stop = (uint8_t)values[COLUMN_STOP],
		.user_stop = (uint8_t)values[COLUMN_USER_STOP],
		.generation = (uint32_t)values[COLUMN_GENERATION],
		.task = (uint32_t)values[COLUMN_TASK],
		.stack = (uint32_t)values[COLUMN_STACK],
		.fields = (uint32_t)values[COLUMN_FIELDS],
	};
	return !failed && sample->state < SAMPLE_STATE_COUNT && sample->context <= CONTEXT_NMI &&
	       sample->stop < UNWIND_STOP_COUNT && sample->user_stop < UNWIND_STOP_COUNT &&
	       sample->task < recording->tasks->len && sample->stack < recording->frames->len &&
	       sample->fields < recording->fields->len;
}

bool recording_read_samples(const struct recording *recording, guint first_chunk,
			    sample_visitor *visit, void *context, GError **error)
{
	g_autoptr(GByteArray) buffer = g_byte_array_new();

	for (guint i = first_chunk; i < recording->sample_chunks->len; i++) {
		size_t offset = g_array_index(recording->sample_chunks, size_t, i);
		struct cursor cursor, columns[COLUMN_COUNT] = { 0 };
		struct sample_row sample = { 0 };
		unsigned count = 0;

		if (!unpack(recording, offset, buffer, &cursor, error))
			return false;
		while (count < COLUMN_COUNT && cursor_left(&cursor))
			columns[count++].bytes = decode_blob(&cursor);
		while (cursor_left(&columns[COLUMN_TIME])) {
			if (!decode_sample(recording, columns, count, &sample))
				return fail_chunk(recording, offset, NULL, error);
			if (sample.time_ns >= recording->reset_ns)
				visit(context, &sample);
		}
	}
	return true;
}

struct place recording_place(const struct recording *recording, uint32_t frame)
{
	const struct stack_node *node = recording_frame(recording, frame);
	struct place place = place_in(recording->objects->pdata[node->object],
				      node->address - !!(node->flags & FRAME_RETURN));

	place.user = node->flags & FRAME_USER;
	return place;
}

const char *recording_name(const struct recording *recording, const char *symbol)
{
	const char *name =
		recording->mangled ? symbol : g_hash_table_lookup(recording->demangled, symbol);

	if (!name)
		g_hash_table_insert(recording->demangled, g_strdup(symbol),
				    (char *)(name = demangle(symbol)));
	return name;
}

const char *recording_frame_symbol(const struct recording *recording, uint32_t frame)
{
	struct place place = recording_place(recording, frame);

	return place.function ? symtab_function_name(place.code->symtab, place.function) :
				sample_bucket(place.user ? SAMPLE_USER : SAMPLE_KERNEL);
}

const struct function_bytes *recording_bytes(const struct recording *recording,
					     const struct code *code, uint64_t address)
{
	for (guint i = 0; i < recording->functions->len; i++) {
		const struct function_bytes *bytes = recording->functions->pdata[i];

		if (recording->objects->pdata[bytes->object] == code && bytes->address == address)
			return bytes;
	}
	return NULL;
}

static bool phase_starts_by(const GArray *phases, size_t index, uint64_t time_ns)
{
	return g_array_index(phases, struct phase, index).start_ns <= time_ns;
}

uint32_t recording_phase_number(const struct recording *recording, uint64_t time_ns)
{
	return (uint32_t)sorted_count(recording->phases, time_ns, phase_starts_by);
}

const struct phase *recording_phase(const struct recording *recording, uint64_t time_ns)
{
	uint32_t count = recording_phase_number(recording, time_ns);

	return count ? &g_array_index(recording->phases, struct phase, count - 1) : NULL;
}
