#include "host/sample/output.h"

#include <fcntl.h>

#include <xxhash.h>
#include <zstd.h>

#include "base/error.h"

#define COMPRESSION_LEVEL 7
#define QUICK_LEVEL 3 /* the guest waits to start until its kernel's symbols are written */
#define WINDOW_LOG 18 /* the memory for compressing follows it */

/* A block of zstd has its own code tables, which a smaller part would not repay. */
#define MIN_BLOCK_SIZE 200
#define MAX_BLOCK_OVERHEAD 16

int output_adopt(int fd, const char *name, GError **error)
{
	OWNED_FD own = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	const uint32_t version = FORMAT_VERSION;

	if (own >= 0 && fd_write_all(own, FORMAT_MAGIC, FORMAT_MAGIC_SIZE) &&
	    fd_write_all(own, &version, sizeof(version)))
		return fd_steal(&own);
	return fail_fd(error, "cannot write the recording to '%s': %s\nMake room on that disk.",
		       name, g_strerror(errno));
}

/* Returns the size of the frame in @out, or 0. */
static size_t compress_parts(ZSTD_outBuffer out, int level, const struct bytes *parts, size_t count,
			     size_t total)
{
	ZSTD_CCtx *context = ZSTD_createCCtx();
	size_t left = !context;

	if (context) {
		ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, level);
		ZSTD_CCtx_setParameter(context, ZSTD_c_windowLog, WINDOW_LOG);
		ZSTD_CCtx_setPledgedSrcSize(context, total);
	}
	for (size_t i = 0; !left && i < count; i++) {
		ZSTD_inBuffer in = { parts[i].data, parts[i].size, 0 };
		ZSTD_EndDirective end = i + 1 == count		  ? ZSTD_e_end :
					in.size >= MIN_BLOCK_SIZE ? ZSTD_e_flush :
								    ZSTD_e_continue;

		left = ZSTD_compressStream2(context, &out, &in, end);
		if (end == ZSTD_e_continue && !ZSTD_isError(left))
			left = in.size - in.pos;
	}
	ZSTD_freeCCtx(context);
	return left ? 0 : out.pos;
}

bool output_write_chunk(int fd, enum chunk_type type, struct bytes contents)
{
	return output_write_parts(fd, type, &contents, 1);
}

bool output_write_parts(int fd, enum chunk_type type, const struct bytes *parts, size_t count)
{
	bool optional = type == CHUNK_CODE || type == CHUNK_END || type == CHUNK_PERF_MAP;
	struct chunk_header header = { .type = (uint16_t)type,
				       .flags = optional ? 0 : CHUNK_REQUIRED };
	g_autofree uint8_t *chunk = NULL;
	size_t total = 0, room, size;

	for (size_t i = 0; i < count; i++)
		total += parts[i].size;
	room = ZSTD_compressBound(total) + count * MAX_BLOCK_OVERHEAD;
	chunk = g_malloc(sizeof(header) + room);
	size = compress_parts((ZSTD_outBuffer){ chunk + sizeof(header), room, 0 },
			      type == CHUNK_OBJECT ? QUICK_LEVEL : COMPRESSION_LEVEL, parts, count,
			      total);
	if (!size || total > FORMAT_MAX_CHUNK) {
		errno = EFBIG;
		return false;
	}
	header.size = (uint32_t)total;
	header.stored_size = (uint32_t)size;
	size += sizeof(header);
	memcpy(chunk, &header, sizeof(header));
	header.checksum =
		XXH3_64bits(chunk + sizeof(header.checksum), size - sizeof(header.checksum));
	memcpy(chunk, &header, sizeof(header));
	return fd_write_all(fd, chunk, size);
}
