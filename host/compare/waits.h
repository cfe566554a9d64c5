/* Which wait makes the new side take longer, from runs that recorded off-CPU time. */
#pragma once

#include "host/compare/runs.h"

struct longer_wait {
	const struct profile_function *function; /* the one that asks to wait */
	const struct calltree *tree;
	uint32_t path;
	double base_ns, added_ns; /* of all its waits, in one run */
};

/* @added_ns is the gain in elapsed time. If no wait explains it, @found has no function. */
void waits_explain(const struct runs *waits, double added_ns, struct longer_wait *found);
