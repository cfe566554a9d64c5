/* The trees of timed calls that --graph records. */
#pragma once

#include "host/profile/durations.h"

struct graph_limits {
	unsigned trees; /* 0 for all, as the next */
	unsigned depth;
	double least_ns;
};

struct graph;

struct graph *graph_collect(const struct recording *recording, const struct selection *selection,
			    struct graph_limits limits, GError **error);
void graph_free(struct graph *graph);
DEFINE_OWNED(graph);

void graph_text(GString *out, const struct graph *graph);
void graph_json(json_object *list, const struct graph *graph);
