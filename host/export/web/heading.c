#include "host/export/web/heading.h"

#include "base/text.h"

GPtrArray *heading_lines(const char *text)
{
	GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);
	g_auto(GStrv) parts = g_strsplit(text ?: "", "\n", -1);

	for (char **part = parts; *part; part++)
		if (**part)
			g_ptr_array_add(lines, text_escape(*part));
	return lines;
}

void markup_append(GString *out, const char *format, ...)
{
	g_autofree char *markup = NULL;
	va_list arguments;

	va_start(arguments, format);
	markup = g_markup_vprintf_escaped(format, arguments);
	va_end(arguments);
	g_string_append(out, markup);
}
