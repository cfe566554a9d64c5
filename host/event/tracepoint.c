/* The hits of a tracepoint, or of all that a glob matches, with their fields. */
#include "host/event/classes.h"
#include "host/probe/traces.h"

static void hit(struct probe_event *event, struct sampler_vcpu *vcpu, const struct site *site)
{
	struct sample sample;

	sample_init(&sample, SAMPLE_KERNEL);
	if (traces_read(event, vcpu, &sample.fields))
		probe_event_emit(event, vcpu, &sample, traces_capture);
}

const struct event_class tracepoint_class = { .unit = "events",
					      PROBED(0, .add_rules = traces_add_rules, .hit = hit,
						     .list_fields = traces_list_fields) };
