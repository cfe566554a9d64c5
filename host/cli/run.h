/* One run of a guest under the sampler, for every command that makes one. */
#pragma once

#include "host/cli/record_options.h"
#include "host/record/session.h"

struct run;

/*
 * Refuses whatever can be refused, before the guest runs or an old recording moves, and prints the
 * notes so far. Call it on the main thread: it blocks the signals that end a run, and starts
 * helpers.
 */
struct run *run_prepare(const struct record_options *options, GError **error);

/* Returns once the run has ended and the recording is complete. Any thread may call it. */
bool run_execute(struct run *run, struct session_result *result, GError **error);

void run_free(struct run *run);
DEFINE_OWNED(run);
