/* Text for people, some of which comes from the guest. */
#pragma once

#include "base/bytes.h"

/* Writes control characters and bytes that are not UTF-8 as \xNN, so that they stay text. */
char *text_escape(const char *text);

/* In a function whose parameters end with "@format, ...": the text that they make, to g_free(). */
#define TEXT_OF_ARGUMENTS(format)                                      \
	({                                                             \
		va_list arguments;                                     \
		va_start(arguments, format);                           \
		char *formatted = g_strdup_vprintf(format, arguments); \
		va_end(arguments);                                     \
		formatted;                                             \
	})

/* Appends a text to a list that owns its strings, such as one of notes or warnings. */
G_GNUC_PRINTF(2, 3) void text_add(GPtrArray *list, const char *format, ...);

/* As g_string_append_printf(), with all of the text escaped but a newline that ends @format. */
G_GNUC_PRINTF(2, 3) void text_append_escaped(GString *out, const char *format, ...);

/* @globs ends with NULL. */
bool text_matches_any(const char *const *globs, const char *text);

/* 1234567 as "1,234,567". */
struct text_count {
	char text[32];
};

struct text_count text_count(uint64_t count);

static inline const char *text_plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static inline double text_percent(uint64_t part, uint64_t whole)
{
	return whole ? 100.0 * (double)part / (double)whole : 0;
}

/* A cell of a table: the percentage, or a dash for nothing. */
void text_append_share(GString *out, int width, uint64_t part, uint64_t whole);

/* Keeps, of all the names that it is offered, the one most like @wanted. */
struct text_nearest {
	const char *wanted;
	size_t distance;
	char name[128]; /* empty until one is near enough */
};

void text_nearest_offer(struct text_nearest *nearest, const char *name);
