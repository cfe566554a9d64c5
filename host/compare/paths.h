/* The path on which a function gained its cost. Paths come from sampled stacks, even with counts.
 */
#pragma once

#include "host/compare/verdict.h"

/* The node of the path on which @function gained the most cost of its own; 0 for none. */
uint32_t paths_find(const struct runs *runs, const struct profile_function *function);

/* Whether counts show the first regression in so few stacks that these could give any caller. */
bool paths_lack_stacks(const struct runs *runs, const struct verdict *verdict);

/* The period for a pair of runs with enough stacks; 0 if none is needed, or none can be set. */
uint64_t paths_shorter_period(const struct runs *runs, const struct verdict *verdict);

/* Gives each regression the path that it has in @denser, which are runs at that period. */
void paths_replace(struct runs *runs, struct verdict *verdict, struct runs *denser);
