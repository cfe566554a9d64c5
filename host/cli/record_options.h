/* The options of record, parsed and checked against each other. */
#pragma once

#include "host/attach/attachment.h"
#include "host/cli/cli.h"
#include "host/launch/launch.h"

#define RECORD_MAX_OPTIONS 48

enum accel {
	ACCEL_AUTO,
	ACCEL_KVM,
	ACCEL_TCG,
};

struct record_options {
	char *kernel, *vmlinux, *map, *output, *console;
	char **events, **probes;
	bool leaves_only;
	uint64_t event_periods[FORMAT_MAX_EVENTS]; /* 0 where an event has none of its own */
	char **host_command; /* with --attach: the run lasts as long as this does */
	gboolean strict, boot, no_profile, quiet, stopped;
	enum accel accel;
	uint64_t hz, period, duration_ns, timeout_ns;
	struct launch_options launch;
	struct attach_options attach;

	/* Unless it is -1, the recording goes to this nameless file. */
	int live_fd;
	char live_path[32];
	bool leaves_terminal; /* alone, to whatever shows the run */

	bool counting; /* @events may then be empty */
	char *counts_output;

	/* As they were given. */
	struct {
		char *accel, *hz, *period, *duration, *timeout, *cpus, *memory, *max_pause, *mode;
		gboolean host_root, keep_disk_changes, shell, agent;
		bool output;
	} given;
	GOptionEntry entries[RECORD_MAX_OPTIONS];
};

/* @more are @command's own options, or NULL. */
struct record_options *record_options_parse(const struct cli_command *command,
					    const GOptionEntry *more, char ***arguments,
					    GError **error);

/* Sets @live_fd and @live_path. */
bool record_options_go_nameless(struct record_options *options, GError **error);

void record_options_free(struct record_options *options);
DEFINE_OWNED(record_options);

static inline bool record_options_need_sampler(const struct record_options *options)
{
	return !options->no_profile && *options->events;
}
