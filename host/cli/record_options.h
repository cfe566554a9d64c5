/* The options of record, parsed and checked against each other. */
#pragma once

#include "host/cli/cli.h"
#include "host/output/file_rule.h"
#include "host/session/options.h"

#define RECORD_MAX_OPTIONS 64
#define MIN_INTERVAL_MS 100 /* of count and top */

struct record_options {
	struct run_options run;
	char *output;
	gboolean quiet;
	struct file_rule *files; /* that the run reads and writes */
	bool keeps_recording;	 /* at @output; else it is nameless */
	char *counts_output;

	/* As they were given. */
	struct {
		char *accel, *hz, *period, *duration, *timeout, *cpus, *memory, *max_pause, *mode;
		char *switch_output, *layout;
		gboolean host_root, keep_disk_changes, shell, agent, as_always;
		bool output;
	} given;
	GOptionEntry entries[RECORD_MAX_OPTIONS];
};

/* @more are the command's own options, or NULL. */
struct record_options *record_options_parse(struct cli_call *call, const GOptionEntry *more,
					    GError **error);

/* Adds the files that record would read. @words are its name and its arguments. */
void record_options_add_inputs(struct file_rule *files, char *const *words);

void record_options_free(struct record_options *options);
DEFINE_OWNED(record_options);
