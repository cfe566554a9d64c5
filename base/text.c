#include "base/text.h"

#include <inttypes.h>

char *text_escape(const char *text)
{
	GString *safe = g_string_sized_new(strlen(text));

	while (*text) {
		gunichar character = g_utf8_get_char_validated(text, -1);

		if (g_unichar_validate(character) && g_unichar_isprint(character)) {
			g_string_append_unichar(safe, character);
			text = g_utf8_next_char(text);
		} else {
			g_string_append_printf(safe, "\\x%02x", (uint8_t)*text++);
		}
	}
	return g_string_free(safe, false);
}

void text_add(GPtrArray *list, const char *format, ...)
{
	g_ptr_array_add(list, TEXT_OF_ARGUMENTS(format));
}

void text_append_escaped(GString *out, const char *format, ...)
{
	const char *end = g_str_has_suffix(format, "\n") ? "\n" : "";
	g_autofree char *text = TEXT_OF_ARGUMENTS(format), *safe = NULL;

	text[strlen(text) - strlen(end)] = '\0';
	safe = text_escape(text);
	g_string_append(g_string_append(out, safe), end);
}

bool text_matches_any(const char *const *globs, const char *text)
{
	for (; *globs; globs++)
		if (strcmp(*globs, text) == 0 || g_pattern_match_simple(*globs, text))
			return true;
	return false;
}

struct text_count text_count(uint64_t count)
{
	struct text_count grouped = { "" };
	char digits[24], *out = grouped.text;
	int length = g_snprintf(digits, sizeof(digits), "%" PRIu64, count);

	for (int i = 0; i < length; i++) {
		if (i && (length - i) % 3 == 0)
			*out++ = ',';
		*out++ = digits[i];
	}
	return grouped;
}

/* Levenshtein's, without regard to case. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t length = strlen(b);
	g_autofree size_t *row = g_new(size_t, length + 1);

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (; *a; a++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			size_t replaced =
				diagonal + (g_ascii_tolower(*a) != g_ascii_tolower(b[j - 1]));

			diagonal = row[j];
			row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

void text_nearest_offer(struct text_nearest *nearest, const char *name)
{
	size_t length = strlen(nearest->wanted), distance;

	if (length >= sizeof(nearest->name) || strlen(name) >= sizeof(nearest->name))
		return;
	distance = edit_distance(nearest->wanted, name);
	if (nearest->name[0] ? distance >= nearest->distance : distance > length / 2 + 1)
		return;
	nearest->distance = distance;
	g_strlcpy(nearest->name, name, sizeof(nearest->name));
}

void text_append_share(GString *out, int width, uint64_t part, uint64_t whole)
{
	if (part)
		g_string_append_printf(out, "%*.1f%%", width - 1, text_percent(part, whole));
	else
		g_string_append_printf(out, "%*s", width, "-");
}
