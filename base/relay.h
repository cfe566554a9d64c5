/*
 * Turns signals into bytes on a pipe. A signalfd would do the same, but the kernel wakes whoever
 * polls one at every signal in the process, and so at every sample.
 */
#pragma once

#include <signal.h>

#include <glib.h>

struct relay;

/* Blocks @signals. Threads that start later inherit that. */
struct relay *relay_new(const sigset_t *signals, GError **error);

/* The signals stay blocked, and those that nobody has read are pending again. */
void relay_free(struct relay *relay);

/* Gives the number of each signal as one byte. */
int relay_fd(const struct relay *relay);
