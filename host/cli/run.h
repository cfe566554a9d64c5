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

/* For a command that counts. The first two go before run_execute(). */
void run_observe(struct run *run, const struct window_observer *observer);
void run_listen(struct run *run, int fd); /* lets 'tprof-vm control' find the run by this file */
void run_flush(struct run *run);	  /* writes out the samples so far */
const struct target_vcpus *run_vcpus(const struct run *run);
const char *run_accel(const struct run *run);
const GPtrArray *run_notes(const struct run *run);

/* Returns once the run has ended and the recording is complete. Any thread may call it. */
bool run_execute(struct run *run, struct session_result *result, GError **error);

/* @text is what --interval was given, or NULL. */
bool run_check_interval(const char *text, uint64_t interval_ns, GError **error);

/* Prints why a run failed, and returns record's exit code for that. */
int run_explain_error(const GError *error);

void run_free(struct run *run);
DEFINE_OWNED(run);
