/*
 * Samples summed by slice of time, lane, stack and interrupt state. No weight is ever rounded or
 * dropped: where there would be too many cells, the slices get longer.
 */
#pragma once

#include "host/export/export.h"

struct cell {
	uint32_t slice;
	uint32_t lane;	/* the vCPU, or in a comparison the side: 0 for the base */
	uint32_t stack; /* twice the node, plus 1 with interrupts off */
	struct tally tally;
};

struct cells {
	struct profile *names; /* only its functions and the shape of its tree are filled in */
	GArray *list;	       /* of struct cell, sorted by slice, lane and stack */
	uint64_t slice_ns;
};

/* Each recording's time counts from its own start, as it does for --time. */
struct cells *cells_of_samples(const struct export_job *job, GError **error);

/* Matches frames by their path of names, and leaves out [idle] and [steal]. */
struct cells *cells_of_sides(const struct profile *base, const struct profile *changed);

void cells_free(struct cells *cells);
DEFINE_OWNED(cells);

static inline struct cell *cells_at(const struct cells *cells, guint index)
{
	return &g_array_index(cells->list, struct cell, index);
}
