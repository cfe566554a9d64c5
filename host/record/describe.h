/* The facts that a recording keeps about its run. */
#pragma once

#include "host/record/session.h"

json_object *describe_start(const struct target *target, const struct event_plan *plan);

/* Each adds to @info the guest and its kernel. @command is NULL if there is none. */
void describe_launch(json_object *info, const struct launch *launch, char *const *command);
void describe_attachment(json_object *info, const struct attachment *attachment);

void describe_end(json_object *info, const struct session_result *result, const GPtrArray *notes);
