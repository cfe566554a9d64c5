/* The page of export_html(), showing how two profiles differ. */
#pragma once

#include "host/export/export.h"

/* A side's weights times its scale are its cost per run. */
struct html_comparison {
	const struct profile *base;
	double base_scale, scale;
	const char *summary; /* lines of text for the top, or NULL */
};

/* The new side is @job's profile. Its recordings and options are not used. */
bool export_html_comparison(const struct export_job *job, const struct html_comparison *comparison,
			    GError **error);
