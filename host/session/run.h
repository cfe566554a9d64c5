/* One run of a guest under the sampler, for every command that makes one. */
#pragma once

#include "host/session/options.h"
#include "host/session/session.h"

/* All that a run owns, in the order in which it is made. Callers only read it. */
struct run {
	const struct run_options *options;
	GPtrArray *notes;
	struct run_facts *facts; /* for the end of the recording */
	struct guest *guest;
	struct event_plan plan;
	struct rules *rules; /* NULL without probes, as is @filter */
	struct filter *filter;
	struct guest_clock clock;
	struct sampler *sampler;
	bool sees_preemption; /* a sample tells whether preemption was off */
	struct supplied *supplied;
	struct probes *probes;
	struct relay *signals;
	struct target *target;
	struct target_vcpus vcpus;
	int control_fd;
	struct writer *writer;
	GMutex writer_lock; /* held to take @writer away, and by other threads to use it */
	struct debug_keeper *keeper;
	atomic_bool awaits_keeper;
	GError *switch_failure;
	int console_fd;
	struct session *session;
};

/*
 * Refuses whatever can be refused, before the guest runs or an old recording moves. Call it on the
 * main thread: it blocks the signals that end a run, and starts helpers.
 */
struct run *run_prepare(const struct run_options *options, GError **error);
void run_free(struct run *run);
DEFINE_OWNED(run);

/* For a command that counts: lets 'tprof-vm control' find the run by this file. */
void run_listen(struct run *run, int fd);

/* Writes out the samples so far. */
void run_flush(struct run *run);

/* The same for those that the target has handed over. For any thread, also after the end. */
void run_flush_writer(struct run *run);

/*
 * Returns once the run has ended and the recording is complete. Any thread may call it. @display
 * and @observer may be NULL.
 */
bool run_execute(struct run *run, const struct session_display *display,
		 const struct window_observer *observer, struct session_result *result,
		 GError **error);
