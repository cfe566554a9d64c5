/* Cost that only moved between functions, because one was inlined, split off or renamed. */
#pragma once

#include "host/compare/runs.h"

/* By a function's id: how much of a rise in its own cost a neighbour has lost. */
double *moves_find(const struct runs *runs);

/* The node of the path on which @function gained the most cost of its own; 0 for none. */
uint32_t moves_explain(const struct runs *runs, const struct profile_function *function);
