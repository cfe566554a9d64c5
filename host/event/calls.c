/* The calls of the functions of --probe, each with its caller. */
#include "host/event/classes.h"

static void hit(struct probe_event *event, struct sampler_vcpu *vcpu, const struct site *site)
{
	probe_event_count(event, vcpu, (struct capture){ .extent = CAPTURE_CALLER });
}

const struct event_class calls_class = { EVENT_CALLS, "calls of the functions of --probe", "events",
					 .every_hit = true,
					 PROBED(TRAIT_ENTRIES | TRAIT_CALLS, .hit = hit) };
