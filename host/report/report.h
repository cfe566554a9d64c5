/* Views of a finished profile, appended to a string. */
#pragma once

#include "host/profile/durations.h"
#include "host/profile/paths.h"
#include "host/profile/sharing.h"

struct graph;
struct trace;

struct report_options {
	const struct grouping *grouping; /* the one that the profile was made with */
	const char *callers;		 /* show the paths to this function */
	const char *callees;		 /* and all that this one calls */
	const struct paths *paths;	 /* or NULL */
	const struct trace *trace;
	const struct sharing_summary *sharing;
	const struct durations *durations; /* these two are only for JSON */
	const struct graph *graph;
	bool flat;
	bool tree;
	bool boot;	    /* show the initcalls */
	unsigned limit;	    /* of rows; 0 for all */
	double min_percent; /* for a branch of a tree */
};

/* What made the profile, and what was lost, truncated or unresolved. Every output has it. */
void report_header(GString *out, const struct profile *profile);

/* How a sentence names the event @used. */
const char *report_stand_in(const char *used, unsigned traits);

/* The fallback of the event, and the other notes of the run, each a line or two. */
void report_notes(GString *out, const struct profile *profile);

/* Its name, with its module unless that is the kernel, and a newline. */
void report_function(GString *out, const struct profile_function *function);

/* How many of @rows a table shows, if @limit is 0 for all. */
static inline guint report_shown(const GPtrArray *rows, unsigned limit)
{
	return MIN(rows->len, limit ?: UINT_MAX);
}

/* Ends a table that leaves out @count rows, unless that is 0. */
void report_more(GString *out, int indent, uint64_t count);

void report_table(GString *out, const struct profile *profile,
		  const struct report_options *options);
void report_text(GString *out, const struct profile *profile, const struct report_options *options);
void report_json(GString *out, const struct profile *profile, const struct report_options *options);
void report_csv(GString *out, const struct profile *profile, const struct report_options *options);

/* Each @limit below is of rows; 0 for all. */
void exact_calls_table(GString *out, const struct profile *profile, unsigned limit);
void exact_exits_table(GString *out, const struct profile *profile);
void exact_paths_table(GString *out, const struct profile *profile, const struct paths *paths,
		       unsigned limit);
void exact_paths_json(json_object *list, const struct profile *profile, const struct paths *paths);

void latency_table(GString *out, const struct durations *durations, unsigned limit);
void latency_details(GString *out, const struct durations *durations, unsigned limit);
void latency_json(json_object *list, const struct durations *durations);

void sharing_text(GString *out, const struct sharing_summary *summary, unsigned limit);
void sharing_json(json_object *root, const struct sharing_summary *summary);

struct initcall {
	const struct profile_function *function;
	struct tally total;
};

/* Rows of struct initcall, the heaviest first. */
struct row_table *boot_initcalls(const struct profile *profile);
void boot_table(GString *out, const struct profile *profile, unsigned limit);

/* Why @profile shows none of the kernel's own initcalls, and the fix; or NULL if it does. */
const char *boot_unsupported_reason(const struct profile *profile);

/* Sets NAME_error in @object, for an estimated @weight of which @counted has no error. */
void report_add_error(json_object *object, const char *name, const struct profile *profile,
		      uint64_t weight, uint64_t counted);

/* Sets "fields" in @object to those of @sample, each as text. */
void report_add_fields(json_object *object, const struct recording *recording,
		       const struct sample_row *sample);

/* Where each vCPU was at the end: after a timeout, the path that hangs. */
bool report_last_stacks(GString *out, const struct recording *recording, GError **error);

/* Appends @text with each line escaped, and all lines but the first indented. */
void report_paragraph(GString *out, const char *prefix, const char *text);
