/* The facts that a recording keeps about its run. */
#pragma once

#include "host/session/run.h"

/* What each file of @run begins with. */
struct run_facts *describe_start(const struct run *run);

/* @facts borrows from @result. */
void describe_end(struct run_facts *facts, const struct session_result *result,
		  const GPtrArray *notes);
