/* The events of this CPU's model, by libpfm4. */
#pragma once

#include "host/event/names.h"

/* What to tell a user who looks for one in a build that has none; else the empty string. */
extern const char event_models_absence[];

bool event_models_parse(const char *name, struct perf_event_attr *attr);
void event_models_each(event_name_visitor *visit, void *context);
