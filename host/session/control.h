/*
 * Control of a run from the host. Each run listens on an abstract socket that is named after its
 * recording's inode, so the file is the handle, and nothing is left behind.
 */
#pragma once

#include "base/bytes.h"

#define CONTROL_MAX_WORD 256

/* For the run that writes to @recording_fd. Returns a descriptor to poll, or -1. */
int control_listen(int recording_fd, GError **error);

/* Takes one word, of our own user or root, and tells the sender once @obey, if any, returns. */
void control_serve(int fd, void (*obey)(void *context, const char *word), void *context);

/* Answers those who are still waiting. */
void control_close(int *fd);

/* "start", "stop", "reset", "end", or the name of a phase. Returns once it is in force. */
bool control_send(const char *recording_path, const char *word, GError **error);
