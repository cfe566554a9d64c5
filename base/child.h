/* Another program that we run: one that is installed, or a helper that tprof-vm carries inside. */
#pragma once

#include "base/bytes.h"

enum child_kind {
	CHILD_HELPER,	/* out of the terminal's reach, and killed once we die */
	CHILD_GUARDIAN, /* the same, but it ends by itself, once it has cleaned up */
	CHILD_COMMAND,	/* gets the terminal's signals, and is asked to end once we die */
};

struct child {
	enum child_kind kind;
	GPid pid;	   /* 0 if it is not running */
	int stream_fds[3]; /* the caller's; -1 for no input, or for output to @log_fd */
	int log_fd;
	int killer; /* once it is reaped: the signal that ended it, unless that was ours; or 0 */
	GPtrArray *arguments;
	GArray *passed_fds;
	GArray *own_fds;       /* those of them that were made for it; closed once it has started */
	struct bytes embedded; /* the helper's executable; empty for an installed program */
	GError *failure;       /* the first thing that could not be made for it */
};

void child_init(struct child *child, const char *program);

/* For a helper, which runs from a memory file called @name that holds @program. */
void child_init_helper(struct child *child, enum child_kind kind, const char *name,
		       struct bytes program);

G_GNUC_PRINTF(2, 3) void child_add(struct child *child, const char *format, ...);
void child_add_all(struct child *child, char *const *words);

/* Lets the child inherit @fd, which stays the caller's. Returns its number there, from 3 up. */
int child_pass(struct child *child, int fd);

/*
 * Each of these three makes something and passes it as the next descriptor. If one fails,
 * child_spawn() gives the error, and until then its result must not be used.
 */
int child_pass_file(struct child *child, const char *name, struct bytes contents);

/* One of a pair of sockets of @type. Returns the other; for a stream, see child_limit_wait(). */
int child_pass_socket(struct child *child, int type);

/* Zeroed memory to share. Returns our mapping of it. */
void *child_pass_memory(struct child *child, const char *name, size_t size);

/*
 * The child dies with the thread that made it, unless it is a guardian. @prepare, if given, runs in
 * the child before the exec, and returns what it failed to do, or NULL.
 */
bool child_spawn(struct child *child, const char *(*prepare)(const void *context),
		 const void *context, GError **error);

/* Returns its wait status, or -1 if it is not running. */
int child_wait(struct child *child);

/* Runs it to its end. Returns its wait status, or -1. */
int child_run(struct child *child, GError **error);

/* What @program prints, given one or two arguments. If it fails, the error has its last words. */
char *child_output(const char *program, const char *first, const char *second, GError **error);

/* Has reads of the socket @fd give up after a minute. */
void child_limit_wait(int fd);

/*
 * For a daemon that wants a listening socket. This one has room for one connection in its queue,
 * and ours is in it before the daemon starts, so no other process can take its place.
 */
bool child_listen(int *listener, int *connection, GError **error);

bool child_has_ended(const struct child *child);

/* Whether it has ended, with the exit code 0. */
bool child_has_succeeded(const struct child *child);

/* Why it ended: the signal that killed it, or else the last line that it printed. */
char *child_last_words(const struct child *child);

/* Asks it to end, and kills it if it does not. Returns its wait status. */
int child_stop(struct child *child);
void child_clear(struct child *child);

#define OWNED_CHILD __attribute__((cleanup(child_clear))) struct child
