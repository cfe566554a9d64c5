/* What the files of a session share. All of it belongs to the session's thread. */
#pragma once

#include "base/child.h"
#include "base/clock.h"
#include "host/session/services.h"
#include "host/session/streams.h"
#include "host/session/window.h"

#define PROGRESS_INTERVAL_NS (250 * NS_PER_MS)

enum wait {
	WAIT_CONSOLE = LINE_CONSOLE,
	WAIT_SERIAL = LINE_SERIAL,
	WAIT_VIRTIO = LINE_VIRTIO,
	WAIT_INPUT,
	WAIT_OUTPUT,
	WAIT_SIGNAL,
	WAIT_CONTROL,
	WAIT_TARGET,
	WAIT_COUNT,
};

struct watch {
	GSource *source; /* or NULL */
	int fd;
};

struct session {
	GMainContext *loop;
	GSource *alarm; /* only ends a turn of the loop */
	struct watch watches[WAIT_COUNT];
	bool hung_up[LINE_COUNT];

	const struct session_config *config;
	const struct guest *guest;
	struct session_result *result;
	struct window window;
	struct channel channels[2];
	struct streams streams;
	struct services services;
	bool target_ended;
	bool kernel_ended; /* although the machine runs on */
	int console_errno;
	bool interrupted;
	struct child host_command;

	uint64_t started_ns;
	uint64_t progress_ns;
	uint64_t switches;
	int control_fd;
	uint64_t intervals; /* that have ended */
};

uint64_t session_timeout_deadline(const struct session *session);
void session_show_progress(const struct session *session, const struct session_progress *progress);

/* Serves whatever is ready before @deadline_ns. */
void loop_serve(struct session *session, uint64_t deadline_ns);

/* Takes over @source. @callback gets the session. */
GSource *loop_add_source(struct session *session, GSource *source, GSourceFunc callback);

/* Answers those who wait on the control socket, and stops watching it so that it can be closed. */
void loop_drop_control(struct session *session);

/* These two act on what has arrived, and return whether there was anything. */
bool messages_read(struct session *session, struct channel *channel);
bool messages_read_console(struct session *session);

/* Ends the run, unless an earlier cause has. Takes over @reason. */
void ending_set(struct session *session, enum session_end end, char *reason);

/* Ends the run if the machine or one of its daemons has failed. */
void ending_check_machine(struct session *session);

/* Stops the target, passes on the guest's last output, and completes the result. */
void ending_finish(struct session *session);
