/* The hits of probes in order of time, as ftrace's function tracers list them. */
#pragma once

#include "host/profile/profile.h"

struct trace;

/* Of the selected event, or else of all that are probes. @limit is of hits; 0 for all. */
struct trace *trace_collect(const struct recording *recording, const struct selection *selection,
			    unsigned limit, GError **error);
void trace_free(struct trace *trace);
DEFINE_OWNED(trace);

/* The first event that has a hit: the report's header is of this one. */
const char *trace_event(const struct trace *trace);

/* A line of the header for each further event. */
void trace_other_events(GString *out, const struct trace *trace);

void trace_text(GString *out, const struct trace *trace);
void trace_json(json_object *list, const struct trace *trace);
