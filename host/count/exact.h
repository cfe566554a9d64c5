/* The counts of exact events, which are sums over a recording that is still being written. */
#pragma once

#include "host/count/counts.h"
#include "host/profile/recording.h"

struct exact {
	struct counts *counts;
	struct recording *recording; /* the caller's to free; NULL until exact_open() */
	guint chunks_read;
	struct count_row *rows[FORMAT_MAX_EVENTS];
};

/* Adds a row for each event of the recording at @path. */
bool exact_open(struct exact *exact, struct counts *counts, const char *path, GError **error);

/* Adds to the rows the samples that were written since the last call. */
bool exact_collect(struct exact *exact, GError **error);

/* Notes what was lost, and what the probes cost. */
void exact_finish(const struct exact *exact);
