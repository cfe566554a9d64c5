/* The options of report that are about timed calls. */
#pragma once

#include "host/cli/view.h"
#include "host/report/report.h"

struct timed_arguments {
	gboolean latency, graph;
	char *depth, *min_time;
};

static inline bool timed_is_asked(const struct timed_arguments *given)
{
	return given->latency || given->graph || given->depth || given->min_time;
}

/* Appends the graph if that or one of its limits is given, and else the durations. */
bool timed_append(GString *out, struct view *view, const struct timed_arguments *given,
		  unsigned limit, bool json, GError **error);
