/* The text at the top of a page or a picture, as lines that are printable but not yet markup. */
#pragma once

#include "host/export/export.h"

/* The lines of @text that are not empty. @text may be NULL. */
GPtrArray *heading_lines(const char *text);

/* As g_string_append_printf(), with the arguments escaped for HTML and XML. */
void markup_append(GString *out, const char *format, ...) G_GNUC_PRINTF(2, 3);
