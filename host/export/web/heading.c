#include "host/export/web/heading.h"

#include "base/text.h"

void heading_add(GPtrArray *lines, const char *text)
{
	g_auto(GStrv) parts = g_strsplit(text ?: "", "\n", -1);

	for (char **part = parts; *part; part++)
		if (**part)
			g_ptr_array_add(lines, text_escape(*part));
}

GPtrArray *heading_lines(const struct export_job *job)
{
	GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);

	heading_add(lines, job->header);
	for (guint i = 0; i < job->profile->warnings->len; i++)
		heading_add(lines, job->profile->warnings->pdata[i]);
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
