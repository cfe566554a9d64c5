/* The options of record, parsed and checked against each other. */
#pragma once

#include "host/cli/cli.h"
#include "host/output/file_rule.h"
#include "host/session/options.h"

#define RECORD_MAX_OPTIONS 64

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

/* @more are @command's own options, or NULL. */
struct record_options *record_options_parse(const struct cli_command *command,
					    const GOptionEntry *more, char ***arguments,
					    GError **error);

/* Adds the files that record would read. @words are its name and its arguments. */
void record_options_add_inputs(struct file_rule *files, char *const *words);

/* Of count and top. @text is what was given, or NULL. */
bool record_options_parse_interval(const char *text, uint64_t *ns, GError **error);

void record_options_free(struct record_options *options);
DEFINE_OWNED(record_options);
