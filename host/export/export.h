/* The formats that other tools read. Adding one is a new file, and a row in export.c. */
#pragma once

#include "host/output/destination.h"
#include "host/profile/profile.h"

struct html_extras;

struct export_job {
	const struct profile *profile;
	/* What it was summed from, for the formats that need each sample. */
	const GPtrArray *recordings;
	const struct profile_options *options;
	const char *header; /* lines of escaped text: what made it, and what was lost */
	const char *notes;

	GString *out;
	GString *map; /* for a format that needs one beside it; NULL unless the user asked for it */
	GPtrArray *notices; /* of char *: what the user should hear of the conversion */

	struct destination *destination; /* for export_drain() */

	const struct html_extras *extras; /* or NULL */
	bool full; /* keep every detail, even if some readers then refuse the file */
};

typedef bool export_writer(const struct export_job *job, GError **error);

struct export_format {
	const char *name;
	const char *description;
	export_writer *write;
	bool binary; /* not for a terminal */
};

const struct export_format *export_find(const char *name, GError **error);

/* For a format too large to keep: writes out a full @job->out, unless @failure is already set. */
void export_drain(const struct export_job *job, GError **failure);

export_writer export_folded, export_html, export_svg, export_pprof, export_speedscope,
	export_perf_script, export_perfetto, export_gmon, export_readprofile, export_tprof;
