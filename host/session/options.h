/* What is asked of one run. */
#pragma once

#include "host/attach/attachment.h"
#include "host/launch/launch.h"
#include "host/output/recording_file.h"

enum accel {
	ACCEL_AUTO,
	ACCEL_KVM,
	ACCEL_TCG,
};

struct run_options {
	char *kernel, *vmlinux, *map, *console;
	char **events, **probes;
	char **debug; /* where user code and its debug data may be */
	char *filter;
	char **latency, **graph;
	bool leaves_only;
	uint64_t event_periods[FORMAT_MAX_EVENTS]; /* 0 where an event has none of its own */
	char **host_command; /* with --attach: the run lasts as long as this does */
	gboolean strict, boot, no_profile, stopped, host_stacks;
	enum accel accel;
	uint64_t hz, period, duration_ns, timeout_ns, switch_ns;
	struct launch_options launch;
	struct attach_options attach;

	struct recording_file *recording; /* NULL with @no_profile */
	int output_fd;			  /* for the command's standard output, if not 0 */
	bool leaves_terminal;		  /* alone, to whatever shows the run */
	char **counted; /* with @counting: names that the model is to count, if it is there */
	bool counting;	/* @events may then be empty */
};
