#include "base/value.h"

#include <inttypes.h>

/* A long text leaves this much for the fields after it. */
#define RESERVE 1024
#define SHORT_TEXT 63

struct value value_of_number(const char *name, enum value_type type, uint64_t raw, size_t size)
{
	size_t unused_bits = 64 - 8 * size;

	raw <<= unused_bits;
	return (struct value){ name, type,
			       type == VALUE_SIGNED ? (uint64_t)((int64_t)raw >> unused_bits) :
						      raw >> unused_bits,
			       NULL };
}

void values_add(struct values *values, struct value value)
{
	size_t room = sizeof(values->data) - values->size, name_size = strlen(value.name) + 1;
	size_t length = strnlen(value.text ?: "", MAX(room - MIN(room, RESERVE), SHORT_TEXT));
	size_t size = name_size + 1 + sizeof(value.number) + length + 1;
	uint8_t *next = values->data + values->size;

	if (size > room)
		return;
	next = mempcpy(next, value.name, name_size);
	*next++ = (uint8_t)value.type;
	next = mempcpy(mempcpy(next, &value.number, sizeof(value.number)), value.text ?: "",
		       length);
	*next = '\0';
	values->size += size;
}

bool value_next(struct cursor *packed, struct value *value)
{
	value->name = cursor_string(packed);
	value->type = (enum value_type)cursor_uint(packed, 1);
	value->number = cursor_uint(packed, sizeof(value->number));
	value->text = cursor_string(packed);
	return !packed->failed;
}

bool value_find(struct bytes packed, const char *name, struct value *value)
{
	struct cursor cursor = { .bytes = packed };

	while (value_next(&cursor, value))
		if (strcmp(value->name, name) == 0)
			return true;
	return false;
}

struct value values_get(const struct values *values, const char *name)
{
	struct value value;

	return value_find(values_bytes(values), name, &value) ? value :
								(struct value){ .text = "" };
}

void value_format(GString *out, const struct value *value)
{
	const char *quote = value->type == VALUE_STRING ? "\"" : "";

	g_string_append(out, quote);
	for (const char *text = value->text; *text; text++)
		g_string_append_printf(out, g_ascii_isprint(*text) ? "%c" : "\\x%02x",
				       (uint8_t)*text);
	g_string_append(out, quote);
	if (value->type == VALUE_TASK)
		g_string_append_printf(out, "/%" PRIu64, value->number);
	else if (value->type == VALUE_SIGNED ||
		 (value->type == VALUE_UNSIGNED && !(value->number >> 32)))
		g_string_append_printf(out, "%" PRId64, (int64_t)value->number);
	else if (value->type == VALUE_UNSIGNED || value->type == VALUE_UNTYPED ||
		 (value->type == VALUE_ADDRESS && !*value->text))
		g_string_append_printf(out, "0x%" PRIx64, value->number);
}
