/* One run of a guest: from its first instruction to whatever ends it. */
#pragma once

#include "host/launch/launch.h"
#include "host/record/window.h"
#include "host/record/writer.h"
#include "host/target/target.h"

/* Without --timeout, only a boot that never reaches the built-in init times out. */
#define SESSION_BOOT_TIMEOUT_S 180

enum session_end {
	SESSION_RUNNING,
	SESSION_COMMAND_ENDED,
	SESSION_BOOTED,
	SESSION_POWER_OFF,
	SESSION_DURATION,
	SESSION_SIGNAL,
	SESSION_TIMEOUT,
	SESSION_CRASH,
	SESSION_FAILED,
	SESSION_CONTROL,
};

struct session_progress {
	bool booted;
	bool sampling;
	bool mid_line; /* the guest's output stands in the terminal's last line */
	uint64_t elapsed_ns;
	uint64_t samples;
};

struct session_config {
	struct launch *launch; /* NULL for a guest that already runs */
	int agent_fd;	       /* that guest's second serial port, or -1 */
	struct target *target;
	struct sampler *sampler; /* with @writer, NULL if nothing is sampled */
	struct writer *writer;
	const struct window_observer *observer; /* or NULL */
	/* If not NULL, it runs here once sampling has begun, and its end is the run's. */
	char **host_command;
	bool sample_boot;
	uint64_t duration_ns; /* 0 for none */
	uint64_t timeout_ns;
	bool held; /* sample nothing until the host says "start" */
	int stream_fds[3];
	int console_fd; /* gets a copy of the console; -1 for none, 1 for the second stream */
	int control_fd;
	int signal_fd; /* a byte for each: SIGWINCH resizes, and any other ends the run */

	/* Called a few times a second, and with NULL before the guest's output is written. */
	void (*progress)(void *context, const struct session_progress *progress);
	void *progress_context;
};

struct session_result {
	enum session_end end;
	int code;	/* the command's exit code, or the signal's number */
	int exec_errno; /* why the command never ran, or 0 */
	bool booted;
	uint64_t sampled_ns;
	char *reason; /* for a crash or a failure */
	char *console_tail;
};

/* Starts the target, and has stopped it by the time that it returns. */
void session_run(const struct session_config *config, struct session_result *result);
void session_result_clear(struct session_result *result);

const char *session_end_name(enum session_end end);
