/* The facts that a recording keeps about its run. */
#pragma once

#include "host/record/session.h"

/* @command is NULL if there is none. */
json_object *describe_start(const struct launch *launch, const struct target *target,
			    const struct event_plan *plan, char *const *command);
json_object *describe_end(const struct session_result *result, const GPtrArray *notes);
