/* Writing the integers and strings that a cursor reads back. */
#pragma once

#include "base/bytes.h"

static inline void encode_bytes(GByteArray *out, const void *data, size_t size)
{
	if (size)
		g_byte_array_append(out, data, (guint)size);
}

static inline void encode_uint(GByteArray *out, uint64_t value, size_t width)
{
	encode_bytes(out, &value, width);
}

static inline void encode_varint(GByteArray *out, uint64_t value)
{
	uint8_t buffer[10];
	size_t size = 0;

	for (; value >= 0x80; value >>= 7)
		buffer[size++] = (uint8_t)(value | 0x80);
	buffer[size++] = (uint8_t)value;
	encode_bytes(out, buffer, size);
}

/* NULL is stored as the empty string. */
static inline void encode_string(GByteArray *out, const char *string)
{
	encode_bytes(out, string ? string : "", string ? strlen(string) + 1 : 1);
}

static inline void encode_blob(GByteArray *out, struct bytes blob)
{
	encode_varint(out, blob.size);
	encode_bytes(out, blob.data, blob.size);
}

static inline struct bytes decode_blob(struct cursor *cursor)
{
	return cursor_bytes(cursor, cursor_varint(cursor));
}

/* Zigzag: a difference of either sign, in few bytes when it is small. */
static inline void encode_difference(GByteArray *out, uint64_t value, uint64_t previous)
{
	uint64_t difference = value - previous;

	encode_varint(out, difference << 1 ^ -(difference >> 63));
}

static inline uint64_t decode_difference(struct cursor *cursor, uint64_t previous)
{
	uint64_t zigzag = cursor_varint(cursor);

	return previous + (zigzag >> 1 ^ -(zigzag & 1));
}
