/* Text for people, some of which comes from the guest. */
#pragma once

#include "base/bytes.h"

/* Writes control characters and bytes that are not UTF-8 as \xNN, so that they stay text. */
char *text_escape(const char *text);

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
