/* A run on a thread of its own, whose recording is shown as it grows. */
#pragma once

#include "host/output/file_rule.h"
#include "host/session/run.h"

struct live {
	uint64_t interval_ns;
	const char *save_path;	       /* unless the user names another */
	const struct file_rule *files; /* that a copy must not replace */

	struct run *run;
	GThread *thread;
	int ended_fd; /* readable once the thread has set the two below */
	struct session_result result;
	GError *error;
};

bool live_start(struct live *live, struct run *run, GError **error);

/* Ends the run, if it has not ended, and waits for that. */
void live_stop(struct live *live);

/* Returns whether the run has ended. The recording is then complete. */
bool live_wait(const struct live *live, uint64_t timeout_ns);

/* Once it has ended: false if the user or an error ended it. */
bool live_ended_by_guest(const struct live *live);

/* A path that opens the recording. */
const char *live_path(const struct live *live);

bool live_save(const struct live *live, const char *path, GError **error);
