/*
 * The page's data, a table with five dimensions: slice of time, lane, stack, interrupt state and
 * instruction. A cell sums the samples of one combination. If there are too many, the slices get
 * longer, so no weight is ever dropped.
 */
#pragma once

#include "host/export/export.h"
#include "host/export/web/lanes.h"

struct cell {
	uint32_t slice;
	uint32_t lane;	/* of the lanes, or in a comparison the side: 0 for the base */
	uint32_t stack; /* twice the node, plus 1 with interrupts off */
	uint32_t spot;	/* 1 plus the offset in the function's origin; 0 if it is not known */
	struct tally tally;
};

/* The one copy of a function that spots refer to. Another build has other offsets. */
struct origin {
	uint32_t function; /* its id */
	guint recording;
	struct place place;
	uint64_t samples;
	GHashTable *spots; /* the set of those with samples */
};

/*
 * Drops the padding from the end of @listing, which is from annotate_json(). In a long function,
 * one row takes the place of each stretch that is far from any sample. No sample loses its row.
 */
void listing_shorten(json_object *listing, const struct origin *origin);

struct cells {
	struct profile *names; /* only its functions and the shape of its tree are filled in */
	GArray *list;	       /* of struct cell, sorted by slice, lane, stack and spot */
	struct lanes *lanes;
	GHashTable *origins; /* by the id of a function */
	uint64_t slice_ns;
};

/* Each recording's time counts from its own start, as it does for --time. */
struct cells *cells_of_samples(const struct export_job *job, GError **error);

/* Matches frames by their path of functions, and leaves out [idle]. */
struct cells *cells_of_sides(const struct profile *base, const struct profile *changed);

void cells_free(struct cells *cells);
DEFINE_OWNED(cells);

static inline struct cell *cells_at(const struct cells *cells, guint index)
{
	return &g_array_index(cells->list, struct cell, index);
}
