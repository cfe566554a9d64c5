/* The fields of an event: named, typed values, packed as a recording keeps them. */
#pragma once

#include "base/bytes.h"

/* Stored in recordings. */
enum value_type {
	VALUE_UNSIGNED,
	VALUE_SIGNED,
	VALUE_ADDRESS, /* its text, if it has any, is the symbol there */
	VALUE_TASK,    /* a tid and a name */
	VALUE_STRING,  /* an address, and the string there */
	VALUE_TEXT,
	VALUE_UNTYPED, /* a register, of which any low part may be the value, signed or not */
};

#define VALUE_MAX_TEXT 1024 /* with its NUL; as much as ftrace's filters read of a string */

/* The first field of an event that stands for several tracepoints, which says which one it was. */
#define VALUE_TRACEPOINT "tracepoint"

struct value {
	const char *name;
	enum value_type type;
	uint64_t number;
	const char *text;
};

struct values {
	uint8_t data[4096];
	size_t size;
};

/* From the low @size bytes of @raw, of which there are 1 to 8. */
struct value value_of_number(const char *name, enum value_type type, uint64_t raw, size_t size);

/*
 * Appends a field. Its text may be NULL; a long one is cut, to leave room for later fields. Safe on
 * the sample path.
 */
void values_add(struct values *values, struct value value);

/* The strings of @value point into @packed. */
bool value_next(struct cursor *packed, struct value *value);

bool value_find(struct bytes packed, const char *name, struct value *value);

/* Zeros and an empty text if there is no such field. */
struct value values_get(const struct values *values, const char *name);

static inline struct bytes values_bytes(const struct values *values)
{
	return (struct bytes){ values->data, values->size };
}

/* Appends it without its name, in printable ASCII. */
void value_format(GString *out, const struct value *value);
