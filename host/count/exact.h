/* The counts of exact events, which are sums over a recording that is still being written. */
#pragma once

#include "host/count/counts.h"

struct exact;

/* Adds a row for each event of the recording at @path. */
struct exact *exact_open(struct counts *counts, const char *path, GError **error);
void exact_free(struct exact *exact);

/* Adds to the rows the samples that were written since the last call. */
bool exact_collect(struct exact *exact, GError **error);

/* Notes what was lost, and what the probes cost. */
void exact_finish(const struct exact *exact);
