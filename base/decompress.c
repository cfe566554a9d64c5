#include "base/decompress.h"

#include <archive.h>
#include <errno.h>
#include <lzo/lzo1x.h>

#include "base/error.h"
#include "base/owned.h"

struct format {
	const char *name;
	const char *magic;
	size_t magic_size;
	int (*filter)(struct archive *archive);
};

/* libarchive reads lzop only where it was built with liblzo2, which Debian's is not. */
static const struct format formats[] = {
	{ "gzip", "\x1f\x8b", 2, archive_read_support_filter_gzip },
	{ "bzip2", "BZh", 3, archive_read_support_filter_bzip2 },
	{ "lzma", "\x5d\0\0", 3, archive_read_support_filter_lzma },
	{ "xz", "\3757zXZ\0", 6, archive_read_support_filter_xz },
	{ "lz4", "\x02\x21\x4c\x18", 4, archive_read_support_filter_lz4 },
	{ "lz4", "\x04\x22\x4d\x18", 4, archive_read_support_filter_lz4 },
	{ "zstd", "\x28\xb5\x2f\xfd", 4, archive_read_support_filter_zstd },
	{ "lzo", "\x89LZO\0\r\n\x1a\n", 9, NULL },
};

static const struct format *find_format(struct bytes data)
{
	for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
		if (bytes_match(data, 0, formats[i].magic, formats[i].magic_size))
			return &formats[i];
	return NULL;
}

const char *decompress_format(struct bytes data)
{
	const struct format *format = find_format(data);

	return format ? format->name : NULL;
}

/*
 * A first pass keeps at most this much, and only measures the rest. A larger stream is unpacked
 * again once it is known to fit the limit, so one that does not fit costs little memory.
 */
#define KEPT_UNSEEN (128 * MIB)

struct sink {
	GByteArray *kept; /* or NULL */
	size_t room;	  /* in @kept */
	size_t size;
	size_t limit;
	int fd;		  /* gets all of it, unless it is -1 */
	bool stops_early; /* once @kept is full */
};

static bool sink_add(struct sink *sink, const void *data, size_t size, GError **error)
{
	if (sink->stops_early) {
		g_byte_array_append(sink->kept, data,
				    (guint)MIN(size, sink->room - sink->kept->len));
		return sink->kept->len < sink->room;
	}
	if (size > sink->limit - sink->size)
		return fail(error, "it unpacks to more than %zu bytes", sink->limit);
	sink->size += size;
	if (sink->kept && sink->size <= sink->room)
		g_byte_array_append(sink->kept, data, (guint)size);
	return sink->fd < 0 || fd_write_all(sink->fd, data, size) ||
	       fail(error, "cannot write what it unpacks to: %s", g_strerror(errno));
}

DEFINE_OWNED_WITH(archive, archive_read_free);

static bool run_filter(const struct format *format, struct bytes data, struct sink *sink,
		       GError **error)
{
	OWNED(archive) archive = archive_read_new();
	struct archive_entry *entry;
	const void *block;
	la_int64_t offset;
	size_t size;
	int status;

	format->filter(archive);
	archive_read_support_format_raw(archive);
	status = archive_read_open_memory(archive, data.data, data.size);
	if (status == ARCHIVE_OK)
		status = archive_read_next_header(archive, &entry);
	if (status == ARCHIVE_OK && archive_filter_code(archive, 0) == ARCHIVE_FILTER_NONE)
		return fail(error, "its %s header is damaged", format->name);
	while (status == ARCHIVE_OK &&
	       (status = archive_read_data_block(archive, &block, &size, &offset)) == ARCHIVE_OK) {
		if (!sink_add(sink, block, size, error))
			return false;
	}
	if (status != ARCHIVE_EOF)
		return fail(error, "its %s data is damaged or cut off", format->name);
	return true;
}

#define LZOP_ADLER_PLAIN 0x1
#define LZOP_ADLER_PACKED 0x2
#define LZOP_CRC_PLAIN 0x100
#define LZOP_CRC_PACKED 0x200
#define LZOP_HAS_FILTER 0x800
#define LZOP_MAX_BLOCK (64 * MIB)

/* Returns the flags, for files of lzop 0.94 and later. */
static uint32_t skip_lzop_header(struct cursor *cursor)
{
	uint32_t flags;

	cursor_bytes(cursor, 9 + 3 * 2 + 2); /* magic, three versions, method and level */
	flags = cursor_be32(cursor);
	cursor_bytes(cursor, (flags & LZOP_HAS_FILTER ? 4 : 0) + 12); /* mode and time */
	cursor_bytes(cursor, cursor_uint(cursor, 1) + 4);	      /* name and checksum */
	return flags;
}

static bool run_lzop(struct bytes data, struct sink *sink, GError **error)
{
	g_autoptr(GByteArray) block = g_byte_array_new();
	struct cursor cursor = { .bytes = data };
	uint32_t flags = skip_lzop_header(&cursor), plain_size;

	cursor.failed |= lzo_init() != LZO_E_OK;
	while ((plain_size = cursor_be32(&cursor))) {
		uint32_t packed_size = cursor_be32(&cursor);
		uint32_t checksums = LZOP_ADLER_PLAIN | LZOP_CRC_PLAIN;
		lzo_uint produced = plain_size;
		struct bytes packed;

		if (packed_size < plain_size)
			checksums |= LZOP_ADLER_PACKED | LZOP_CRC_PACKED;
		cursor_bytes(&cursor, 4 * (uint64_t)__builtin_popcount(flags & checksums));
		packed = cursor_bytes(&cursor, packed_size);
		cursor.failed |= plain_size > LZOP_MAX_BLOCK;
		if (!packed.data || cursor.failed)
			break;
		g_byte_array_set_size(block, plain_size);
		if (packed_size == plain_size)
			memcpy(block->data, packed.data, plain_size);
		else if (lzo1x_decompress_safe(packed.data, packed_size, block->data, &produced,
					       NULL) != LZO_E_OK)
			produced = 0;
		cursor.failed |= produced != plain_size;
		if (!sink_add(sink, block->data, produced, error))
			return false;
	}
	return !cursor.failed || fail(error, "its lzo data is damaged or cut off");
}

static bool run(struct bytes data, struct sink *sink, GError **error)
{
	const struct format *format = find_format(data);

	if (!format)
		return fail(error,
			    "its compression is none of gzip, bzip2, lzma, xz, lzo, lz4 and zstd");
	return format->filter ? run_filter(format, data, sink, error) : run_lzop(data, sink, error);
}

GBytes *decompress(struct bytes data, size_t limit, GError **error)
{
	g_autoptr(GByteArray) out = g_byte_array_new();
	struct sink sink = { 0 };

	do {
		sink = (struct sink){ .kept = g_byte_array_set_size(out, 0),
				      .room = MAX(sink.size, KEPT_UNSEEN),
				      .limit = limit,
				      .fd = -1 };
		if (!run(data, &sink, error))
			return NULL;
	} while (sink.size > sink.room);
	return g_byte_array_free_to_bytes(g_steal_pointer(&out));
}

GBytes *decompress_head(struct bytes data, size_t size)
{
	struct sink sink = { .kept = g_byte_array_new(), .room = size, .stops_early = true };

	(void)run(data, &sink, NULL);
	return g_byte_array_free_to_bytes(sink.kept);
}

bool decompress_to_file(struct bytes data, size_t limit, int fd, GError **error)
{
	return run(data, &(struct sink){ .limit = limit, .fd = fd }, error);
}
