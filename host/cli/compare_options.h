/* The options of compare, parsed and checked against each other. */
#pragma once

#include "host/cli/cli.h"
#include "host/compare/runs.h"

#define COMPARE_MAX_OPTIONS 48

/* The options of record that every run gets. */
#define COMPARE_SHARED_VALUES 15
#define COMPARE_SHARED_FLAGS 3

struct compare_options {
	char **recordings[SIDE_COUNT]; /* or: */
	char **record[SIDE_COUNT];     /* "record" and its arguments, for a run of that side */
	char *folder;
	uint64_t max_runs, max_time_ns;

	double threshold;
	double percentile; /* or 0 */
	struct profile_options profile;
	gboolean json, force, bisect;
	char *markdown, *junit, *html;

	/* As they were given. */
	struct {
		char **kernels, **append, **event;
		char **side_append[SIDE_COUNT], **side_copy[SIDE_COUNT], **side_modules[SIDE_COUNT];
		char **values[COMPARE_SHARED_VALUES];
		gboolean flags[COMPARE_SHARED_FLAGS];
		char *runs, *time, *threshold, *percentile;
	} given;
	GOptionEntry entries[COMPARE_MAX_OPTIONS];
};

/* @options is zeroed, and needs compare_options_clear() whether this fails or not. */
bool compare_options_parse(struct compare_options *options, struct cli_call *call, GError **error);
void compare_options_clear(struct compare_options *options);
