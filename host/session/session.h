/* The course of one run: its start, what is due at intervals, and its deadlines. */
#pragma once

#include "host/guest/guest.h"
#include "host/sample/writer.h"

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
	SESSION_SWITCH, /* only of one file: the run goes on in the next */
};

struct session_progress {
	bool booted;
	bool sampling;
	bool mid_line; /* the guest's output stands in the terminal's last line */
	uint64_t elapsed_ns;
	uint64_t samples;
};

/* Called a few times a second, and with NULL before the guest's output is written. */
struct session_display {
	void (*progress)(void *context, const struct session_progress *progress);
	void *context;
};

/* Something that measures while the window is open. The calls come on the session's thread. */
struct window_observer {
	void (*changed)(void *context, bool open);
	void (*reset)(void *context);
	/* A few times a second, and at the end of each interval. False ends the run as failed. */
	bool (*tick)(void *context, bool ends_interval);
	uint64_t interval_ns; /* 0 for none */
	void *context;
};

struct session_result {
	enum session_end end;
	int code;	/* the command's exit code, or the signal's number */
	int exec_errno; /* why the command never ran, or 0 */
	bool booted;
	uint64_t sampled_ns;
	json_object *phase_ns; /* the same by phase, or NULL */
	char *reason; /* for a crash or a failure, or a power-off that cut the command short */
	char *console_tail;
	char *lost_output; /* what could not be written, and why; or NULL */
	struct guest_faults faults;
};

struct session_config {
	const struct guest *guest;
	struct target *target;
	struct guest_clock *clock;
	struct sampler *sampler; /* with @writer, NULL if nothing is sampled */
	struct writer *writer;
	struct probes *probes;			/* or NULL */
	const struct session_display *display;	/* or NULL */
	const struct window_observer *observer; /* or NULL */
	/* If not NULL, it runs here once sampling has begun, and its end is the run's. */
	char **host_command;
	uint64_t switch_ns; /* how long each file of the recording lasts; 0 for one file */
	/* Begins the next file. Returns the new control socket, and has closed the old one. */
	int (*switch_file)(void *context, const struct session_result *ended);
	void *switch_context;
	bool has_timer;	 /* among the events */
	bool is_watched; /* its recording is shown as it grows, so no sample may be kept back */
	bool sample_boot;
	uint64_t duration_ns; /* 0 for none */
	uint64_t timeout_ns;
	bool stopped; /* sample nothing until the host says "start" */
	int stream_fds[3];
	int console_fd; /* gets a copy of the console; -1 for none, 1 for the second stream */
	int control_fd;
	int signal_fd; /* a byte for each: SIGWINCH resizes, and any other ends the run */
};

struct session *session_new(void);
void session_free(struct session *session);

/* Starts the target, and has stopped it by the time that it returns. Call it once. */
void session_run(struct session *session, const struct session_config *config,
		 struct session_result *result);

/* Ends it as Ctrl-C does. Any thread may call it, at any time. */
void session_interrupt(struct session *session);

void session_result_clear(struct session_result *result);

const char *session_end_name(enum session_end end);
