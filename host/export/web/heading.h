/* What stands at the top of a page or a picture, and is shown without any script. */
#pragma once

#include "host/export/export.h"

/* The lines of @text that are not empty: printable, but not yet markup. @text may be NULL. */
GPtrArray *heading_lines(const char *text);

/* As g_string_append_printf(), with the arguments escaped for HTML and XML. */
void markup_append(GString *out, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Appends the page's section on timed calls to job->out, if the recordings have any. */
bool histograms_append(const struct export_job *job, GError **error);

/* The same for its section on cache lines that moved between cores. */
bool sharing_append(const struct export_job *job, GError **error);
