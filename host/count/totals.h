/* A run that takes no samples by time or counter, and gives totals. */
#pragma once

#include "host/count/exact.h"
#include "host/session/run.h"

struct totals_options {
	char **perf_events; /* those named, or the defaults; the exact ones are the run's */
	bool by_default;    /* none was named */
	gboolean topdown;
	uint64_t interval_ns; /* 0 for none */

	/* Gets the counts of each interval, and then the total; see document.h. */
	bool (*take)(void *context, json_object *document, GError **error);
	void *context;
};

struct totals {
	const struct totals_options *options;
	struct run *run;
	struct counts *counts;
	struct vcpu_stats *stats;
	struct counters *counters;
	struct exact exact;
	bool is_open;
	GError *error; /* the first, of those during the run */
};

/* Moves to @options those of @run's events that the run itself does not count. */
void totals_take_events(struct totals_options *options, struct run_options *run);

/* Both arguments must outlive it. */
struct totals *totals_open(const struct totals_options *options, struct run *run, GError **error);
void totals_free(struct totals *totals);
DEFINE_OWNED(totals);

/* As run_execute(). */
bool totals_execute(struct totals *totals, const struct session_display *display,
		    struct session_result *result, GError **error);

/* Fails if the run ended without a count of something that was asked for. */
bool totals_check(const struct totals *totals, GError **error);
