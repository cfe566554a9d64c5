/* The calls below the function of --graph, each with its duration and its depth. */
#include "host/event/classes.h"

static uint64_t end_call(struct probe_event *event, const struct timed_call *call,
			 struct values *fields)
{
	values_add(fields,
		   (struct value){ FIELD_GRAPH_DEPTH, VALUE_UNSIGNED, call->graph_depth, NULL });
	return call->ns;
}

const struct event_class graph_class = { EVENT_GRAPH,
					 "the timed calls below the function of --graph", "ns",
					 .every_hit = true,
					 PROBED(TRAIT_RETURNS | TRAIT_DURATIONS | TRAIT_GRAPH,
						.needs_tasks = true, .end_call = end_call) };
