/* The text at the top of a page or a picture, as lines that are printable but not yet markup. */
#pragma once

#include "host/export/export.h"

/* Adds the lines of @text, which may be NULL, that are not empty. */
void heading_add(GPtrArray *lines, const char *text);

/* What made the profile and what was lost; then its warnings, which say why an empty one is. */
GPtrArray *heading_lines(const struct export_job *job);

/* As g_string_append_printf(), with the arguments escaped for HTML and XML. */
void markup_append(GString *out, const char *format, ...) G_GNUC_PRINTF(2, 3);
