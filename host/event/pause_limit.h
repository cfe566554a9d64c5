/* Keeps the pauses that sampling causes in a running guest under a share of the time. */
#pragma once

#include "host/sample/pauses.h"

struct pause_limit {
	const struct pauses *pauses;
	double share; /* above 0 */

	uint64_t count, total_ns, watched_ns; /* those of @pauses at the last update */
	double pause_ns;		      /* the recent mean */
};

/* For how long the guest runs between two pauses, on average. */
struct pause_gaps {
	double seen_ns;	  /* since the last update */
	double wanted_ns; /* at least, from now on */
};

/*
 * Call it after one pause or after many. If the run so far is over the limit, the wanted gap is
 * longer until that is made up for.
 */
struct pause_gaps pause_limit_update(struct pause_limit *limit);
