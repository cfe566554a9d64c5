#include "host/sample/encoder.h"

#include <xxhash.h>

#include "base/encode.h"
#include "host/sample/output.h"

/*
 * Memory must not grow with the run, so these tables start afresh when they are full. What is
 * then stored a second time only costs room in the file.
 */
#define MAX_REMEMBERED_FRAMES 400000
#define MAX_REMEMBERED_TASKS 50000
#define MAX_REMEMBERED_FIELDS 50000

#define MAX_PENDING_SAMPLES 65536
#define MAX_PENDING_BYTES (4 * MIB)

struct frame_key {
	struct frame frame;
	uint64_t caller;
};

/* Numbers the distinct keys that it is given, from 1. */
struct numbering {
	GHashTable *table;
	uint8_t *keys;
	guint capacity;
	uint32_t count;
	GByteArray *pending; /* the entries that are new since the last flush */
};

struct encoder {
	int fd;
	int failure;
	struct numbering frames;
	struct numbering tasks;
	struct numbering fields;
	GByteArray *code;
	GByteArray *columns[COLUMN_COUNT];
	size_t pending_samples;
	uint64_t last_address;
	uint64_t last_time_ns;
};

/* Frame keys and tasks happen to be of one size, and have no padding. */
#define KEY_SIZE sizeof(struct frame_key)
_Static_assert(sizeof(struct task) == KEY_SIZE, "one hash function serves both tables");

static guint hash_key(const void *key)
{
	return (guint)XXH3_64bits(key, KEY_SIZE);
}

static gboolean keys_equal(const void *a, const void *b)
{
	return memcmp(a, b, KEY_SIZE) == 0;
}

static struct numbering numbering_new(guint capacity)
{
	return (struct numbering){
		.table = g_hash_table_new(hash_key, keys_equal),
		.keys = g_malloc_n(capacity, KEY_SIZE),
		.capacity = capacity,
		.pending = g_byte_array_new(),
	};
}

static void numbering_clear(struct numbering *numbering)
{
	g_hash_table_unref(numbering->table);
	g_free(numbering->keys);
	g_byte_array_unref(numbering->pending);
}

/* Returns whether @key is new. */
static bool number(struct numbering *numbering, const void *key, uint32_t *index)
{
	void *copy;

	*index = GPOINTER_TO_UINT(g_hash_table_lookup(numbering->table, key));
	if (*index)
		return false;
	if (g_hash_table_size(numbering->table) == numbering->capacity)
		g_hash_table_remove_all(numbering->table);
	copy = memcpy(numbering->keys + g_hash_table_size(numbering->table) * KEY_SIZE, key,
		      KEY_SIZE);
	*index = ++numbering->count;
	g_hash_table_insert(numbering->table, copy, GUINT_TO_POINTER(*index));
	return true;
}

struct encoder *encoder_new(int fd)
{
	struct encoder *encoder = g_new0(struct encoder, 1);

	encoder->fd = fd;
	encoder->frames = numbering_new(MAX_REMEMBERED_FRAMES);
	encoder->tasks = numbering_new(MAX_REMEMBERED_TASKS);
	encoder->fields = numbering_new(MAX_REMEMBERED_FIELDS);
	encoder->code = g_byte_array_new();
	for (unsigned column = 0; column < COLUMN_COUNT; column++)
		encoder->columns[column] = g_byte_array_new();
	return encoder;
}

void encoder_free(struct encoder *encoder)
{
	if (!encoder)
		return;
	numbering_clear(&encoder->frames);
	numbering_clear(&encoder->tasks);
	numbering_clear(&encoder->fields);
	g_byte_array_unref(encoder->code);
	for (unsigned column = 0; column < COLUMN_COUNT; column++)
		g_byte_array_unref(encoder->columns[column]);
	g_free(encoder);
}

static uint32_t add_stack(struct encoder *encoder, const struct frame *frames, size_t depth)
{
	uint32_t index = 0;

	while (depth--) {
		struct frame_key key = { frames[depth], index };

		if (!number(&encoder->frames, &key, &index))
			continue;
		encode_varint(encoder->frames.pending, key.caller ? index - key.caller : 0);
		encode_varint(encoder->frames.pending, key.frame.object);
		encode_varint(encoder->frames.pending, key.frame.flags);
		encode_difference(encoder->frames.pending, key.frame.address,
				  encoder->last_address);
		encoder->last_address = key.frame.address;
	}
	return index;
}

static uint32_t add_task(struct encoder *encoder, const struct task *task)
{
	uint32_t index;

	if (number(&encoder->tasks, task, &index)) {
		encode_varint(encoder->tasks.pending, task->pid);
		encode_varint(encoder->tasks.pending, task->tid);
		encode_string(encoder->tasks.pending, task->name);
	}
	return index;
}

uint32_t encoder_add_fields(struct encoder *encoder, struct bytes packed)
{
	XXH128_hash_t hash = XXH3_128bits(packed.data, packed.size);
	const uint64_t key[KEY_SIZE / sizeof(uint64_t)] = { hash.low64, hash.high64 };
	uint32_t index;

	if (number(&encoder->fields, key, &index))
		encode_blob(encoder->fields.pending, packed);
	return index;
}

void encoder_add_sample(struct encoder *encoder, const struct sample_row *sample,
			const struct task *task, const struct frame *frames, size_t depth)
{
	const uint64_t values[COLUMN_COUNT] = {
		[COLUMN_PERIOD] = sample->period,
		[COLUMN_VCPU] = sample->vcpu,
		[COLUMN_EVENT] = sample->event,
		[COLUMN_STATE] = sample->state,
		[COLUMN_FLAGS] = sample->flags,
		[COLUMN_CONTEXT] = sample->context,
		[COLUMN_STOP] = sample->stop,
		[COLUMN_USER_STOP] = sample->user_stop,
		[COLUMN_GENERATION] = sample->generation,
		[COLUMN_TASK] = task ? add_task(encoder, task) : 0,
		[COLUMN_STACK] = add_stack(encoder, frames, depth),
		[COLUMN_FIELDS] = sample->fields,
		[COLUMN_INSTRUCTIONS] = sample->instructions,
		[COLUMN_NESTED] = sample->nested_ns,
	};

	encode_difference(encoder->columns[COLUMN_TIME], sample->time_ns, encoder->last_time_ns);
	for (unsigned column = COLUMN_TIME + 1; column < COLUMN_COUNT; column++)
		encode_varint(encoder->columns[column], values[column]);
	encoder->last_time_ns = sample->time_ns;
	encoder->pending_samples++;
}

void encoder_add_code(struct encoder *encoder, const struct code_record *record, struct bytes bytes)
{
	encode_varint(encoder->code, record->object);
	encode_varint(encoder->code, record->address);
	encode_varint(encoder->code, record->gva);
	encode_blob(encoder->code, bytes);
}

bool encoder_is_full(const struct encoder *encoder)
{
	return encoder->pending_samples >= MAX_PENDING_SAMPLES ||
	       encoder->code->len + encoder->frames.pending->len + encoder->fields.pending->len >=
		       MAX_PENDING_BYTES;
}

static void write_parts(struct encoder *encoder, enum chunk_type type, const struct bytes *parts,
			size_t count)
{
	if (!encoder->failure && !output_write_parts(encoder->fd, type, parts, count))
		encoder->failure = errno;
}

/* Writes @contents, unless it is empty, and empties it. */
static void write_chunk(struct encoder *encoder, enum chunk_type type, GByteArray *contents)
{
	if (contents->len)
		write_parts(encoder, type, &(struct bytes){ contents->data, contents->len }, 1);
	g_byte_array_set_size(contents, 0);
}

static void write_samples(struct encoder *encoder)
{
	g_autoptr(GByteArray) samples = g_byte_array_new();
	struct bytes parts[COLUMN_COUNT];
	const uint8_t *next;

	for (unsigned column = 0; column < COLUMN_COUNT; column++) {
		size_t before = samples->len;

		encode_blob(samples, bytes_of_array(encoder->columns[column]));
		g_byte_array_set_size(encoder->columns[column], 0);
		parts[column].size = samples->len - before;
	}
	next = samples->data;
	for (unsigned column = 0; column < COLUMN_COUNT; next += parts[column++].size)
		parts[column].data = next;
	write_parts(encoder, CHUNK_SAMPLES, parts, COLUMN_COUNT);
}

void encoder_flush(struct encoder *encoder)
{
	write_chunk(encoder, CHUNK_TASKS, encoder->tasks.pending);
	write_chunk(encoder, CHUNK_FIELDS, encoder->fields.pending);
	write_chunk(encoder, CHUNK_FRAMES, encoder->frames.pending);
	if (encoder->pending_samples)
		write_samples(encoder);
	write_chunk(encoder, CHUNK_CODE, encoder->code);
	encoder->pending_samples = 0;
	encoder->last_address = encoder->last_time_ns = 0;
}

void encoder_write_object(struct encoder *encoder, const struct code *code)
{
	g_autoptr(GByteArray) out = g_byte_array_new();

	encode_varint(out, code->region.object);
	encode_varint(out, code->kind);
	encode_string(out, code->name);
	encode_string(out, code->path);
	encode_string(out, code->build_id);
	symtab_encode(code->symtab, true, out);
	encode_string(out, code->file_version);
	encode_varint(out, code->region.is_32bit);
	write_chunk(encoder, CHUNK_OBJECT, out);
}

void encoder_write_perf_map(struct encoder *encoder, const struct jit_lines *lines)
{
	g_autoptr(GByteArray) out = g_byte_array_new();

	encode_varint(out, lines->object);
	encode_blob(out, bytes_of(lines->text));
	write_chunk(encoder, CHUNK_PERF_MAP, out);
}

void encoder_write_info(struct encoder *encoder, json_object *info)
{
	g_autoptr(GByteArray) out = g_byte_array_new();

	encode_string(out, json_object_to_json_string_ext(info, JSON_C_TO_STRING_PLAIN));
	write_chunk(encoder, CHUNK_INFO, out);
}

void encoder_write_mark(struct encoder *encoder, struct guest_time time, enum mark_kind kind,
			const char *name)
{
	g_autoptr(GByteArray) out = g_byte_array_new();

	encode_varint(out, time.ns);
	encode_varint(out, kind);
	encode_string(out, name);
	write_chunk(encoder, CHUNK_MARK, out);
}

void encoder_write_end(struct encoder *encoder)
{
	write_parts(encoder, CHUNK_END, &(struct bytes){ 0 }, 1);
}

int encoder_errno(const struct encoder *encoder)
{
	return encoder->failure;
}
