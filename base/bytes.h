/* Byte ranges, and the one bounds-checked cursor that parses them. Everything is little-endian. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <glib.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

struct bytes {
	const uint8_t *data;
	size_t size;
};

static inline struct bytes bytes_of(GBytes *owner)
{
	struct bytes bytes = { 0 };

	if (owner)
		bytes.data = g_bytes_get_data(owner, &bytes.size);
	return bytes;
}

static inline struct bytes bytes_of_array(const GByteArray *array)
{
	return (struct bytes){ array->data, array->len };
}

static inline bool bytes_has(struct bytes bytes, uint64_t offset, uint64_t size)
{
	return offset <= bytes.size && size <= bytes.size - offset;
}

/* Has NULL data unless the whole range lies inside @bytes. */
static inline struct bytes bytes_slice(struct bytes bytes, uint64_t offset, uint64_t size)
{
	if (!bytes.data || !bytes_has(bytes, offset, size))
		return (struct bytes){ 0 };
	return (struct bytes){ bytes.data + offset, size };
}

static inline bool bytes_match(struct bytes bytes, uint64_t offset, const void *magic, size_t size)
{
	return bytes.data && bytes_has(bytes, offset, size) &&
	       memcmp(bytes.data + offset, magic, size) == 0;
}

/* The unsigned integer of @width bytes at @offset, or 0 if it lies outside. */
static inline uint64_t bytes_uint(struct bytes bytes, uint64_t offset, size_t width)
{
	uint64_t value = 0;

	if (bytes.data && bytes_has(bytes, offset, width))
		memcpy(&value, bytes.data + offset, width);
	return value;
}

/* @alignment is a power of two. */
static inline uint64_t align_up(uint64_t value, uint64_t alignment)
{
	return (value + alignment - 1) & ~(alignment - 1);
}

static inline uint64_t align_down(uint64_t value, uint64_t alignment)
{
	return value & ~(alignment - 1);
}

/* A read past the end gives zero and sets @failed for good, so a parser checks once. */
struct cursor {
	struct bytes bytes;
	size_t position;
	bool failed;
};

static inline size_t cursor_left(const struct cursor *cursor)
{
	return cursor->failed ? 0 : cursor->bytes.size - cursor->position;
}

static inline struct bytes cursor_bytes(struct cursor *cursor, uint64_t size)
{
	struct bytes taken;

	if (cursor->failed || size > cursor_left(cursor)) {
		cursor->failed = true;
		return (struct bytes){ 0 };
	}
	taken = bytes_slice(cursor->bytes, cursor->position, size);
	cursor->position += size;
	return taken;
}

static inline uint64_t cursor_uint(struct cursor *cursor, size_t width)
{
	return bytes_uint(cursor_bytes(cursor, width), 0, width);
}

static inline uint32_t cursor_be32(struct cursor *cursor)
{
	return __builtin_bswap32((uint32_t)cursor_uint(cursor, 4));
}

/* Unsigned LEB128. */
static inline uint64_t cursor_varint(struct cursor *cursor)
{
	uint64_t value = 0;

	for (unsigned shift = 0; shift < 64 && cursor_left(cursor); shift += 7) {
		uint8_t byte = cursor->bytes.data[cursor->position++];

		value |= (uint64_t)(byte & 0x7f) << shift;
		if (!(byte & 0x80))
			return value;
	}
	cursor->failed = true;
	return 0;
}

static inline int64_t cursor_signed_varint(struct cursor *cursor)
{
	size_t start = cursor->position;
	uint64_t value = cursor_varint(cursor);
	size_t bits = 7 * (cursor->position - start);

	if (!cursor->failed && bits < 64 && value >> (bits - 1))
		value |= UINT64_MAX << bits;
	return (int64_t)value;
}

/* A NUL-terminated string, in place. */
static inline const char *cursor_string(struct cursor *cursor)
{
	size_t left = cursor_left(cursor);
	const char *start = left ? (const char *)cursor->bytes.data + cursor->position : "";

	cursor_bytes(cursor, strnlen(start, left) + 1);
	return cursor->failed ? "" : start;
}
