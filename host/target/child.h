/* A helper process. Unless it is meant to, it cannot outlive us, even if we are killed. */
#pragma once

#include "x86/bytes.h"

struct child {
	GPid pid; /* 0 if it is not running */
	int log_fd;
	GPtrArray *arguments;
	GArray *passed_fds;
	bool outlives_us; /* it ends by itself, once it has cleaned up */
};

void child_init(struct child *child, const char *program);
G_GNUC_PRINTF(2, 3) void child_add(struct child *child, const char *format, ...);

/* Lets the child inherit @fd, which stays the caller's. Returns its number there. */
int child_pass(struct child *child, int fd);

/*
 * Call it on the main thread: the child dies with the thread that made it. @prepare, if given,
 * runs in the child before the exec, and returns what it failed to do, or NULL.
 */
bool child_spawn(struct child *child, const char *(*prepare)(const void *context),
		 const void *context, GError **error);

/* A pair of sockets, on which our reads give up after a minute. */
bool child_connect(int *ours, int *theirs, GError **error);

bool child_has_ended(const struct child *child);

/* The last line that it printed. */
char *child_last_words(const struct child *child);

/* Asks it to end, and kills it if it does not. Returns its wait status. */
int child_stop(struct child *child);
void child_clear(struct child *child);
