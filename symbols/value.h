/* The fields of an event: named, typed values, packed as a recording keeps them. */
#pragma once

#include "x86/bytes.h"

/* Stored in recordings. */
enum value_type {
	VALUE_UNSIGNED,
	VALUE_SIGNED,
	VALUE_ADDRESS, /* its text, if it has any, is the symbol there */
	VALUE_TASK,    /* a tid and a name */
	VALUE_STRING,  /* an address, and the string there */
	VALUE_TEXT,
};

/* The first field of an event that stands for several tracepoints, which says which one it was. */
#define VALUE_TRACEPOINT "tracepoint"

struct value {
	const char *name;
	enum value_type type;
	uint64_t number;
	const char *text;
};

struct values {
	uint8_t data[2048];
	size_t size;
};

/* One that does not fit is left out. Its text may be NULL. Safe on the sample path. */
void values_add(struct values *values, struct value value);

/* The strings of @value point into @packed. */
bool value_next(struct cursor *packed, struct value *value);

bool value_find(struct bytes packed, const char *name, struct value *value);

static inline bool value_is_number(const struct value *value)
{
	return value->type != VALUE_STRING && value->type != VALUE_TEXT;
}

static inline struct bytes values_bytes(const struct values *values)
{
	return (struct bytes){ values->data, values->size };
}

/* Appends it without its name, in printable ASCII. */
void value_format(GString *out, const struct value *value);
