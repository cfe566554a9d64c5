/* The facts that a recording keeps about its run. */
#pragma once

#include "host/session/session.h"

json_object *describe_start(const struct guest *guest, const struct event_plan *plan,
			    const GPtrArray *notes);
void describe_end(json_object *info, const struct session_result *result, const GPtrArray *notes);
