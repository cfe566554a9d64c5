/* A function's instructions, as they were in guest memory, with the samples of each. */
#pragma once

#include "host/profile/profile.h"
#include "host/profile/sources.h"

struct annotate_options {
	const char *function;
	const char *source_directory; /* where the sources are now, or NULL */
	bool estimated;		      /* the shares of instructions are estimates */
};

/* Every sampled function of that name is listed. Missing debug data goes to @warnings. */
bool annotate(GString *out, const struct recording *recording,
	      const struct profile_options *options, const struct annotate_options *what,
	      GPtrArray *warnings, GError **error);

/*
 * The code of @place's function without any samples, or NULL if the recording lacks it. "rows" has
 * each instruction's offset, its text and an index into "lines", or -1. A line has its "location",
 * the function that was "inlined" there, and if @with_text its "text". "size" is in bytes.
 */
json_object *annotate_json(const struct recording *recording, const struct place *place,
			   const struct annotate_options *what, struct sources *sources,
			   bool with_text);

/* The same as annotate() for @sums, of struct sample_sum. */
bool annotate_sums(GString *out, const struct recording *recording, const GArray *sums,
		   const struct annotate_options *what, struct sources *sources, GError **error);
