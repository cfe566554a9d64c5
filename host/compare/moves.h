/*
 * Cost that only moved between functions, because one was inlined, split off or renamed. It can
 * move along a call edge that went away or is new, or into a new name that took the loser's place.
 */
#pragma once

#include "host/compare/runs.h"

/* Functions are given by their id, and costs are means over the runs of a side. */
struct move {
	uint32_t from, to;
	double cost;
	double share; /* of all that @from lost */
	double left;  /* what @from still costs */
};

/* Of struct move. No loss is handed out twice, and no function gets more than it gained. */
GArray *moves_find(const struct runs *runs);
