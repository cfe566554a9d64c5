/* The hits of a tracepoint, or of all that a glob matches, with their fields. */
#include "host/event/classes.h"
#include "host/probe/traces.h"

static bool add_rules(const struct probe_event *event, struct rules *rules, GError **error)
{
	return traces_add_rules(event, NULL, rules, error);
}

static void hit(struct probe_event *event, struct sampler_vcpu *vcpu, const struct site *site)
{
	struct sample sample;

	sample_init(&sample, SAMPLE_KERNEL);
	if (traces_read(event, vcpu, &sample.fields))
		probe_event_emit(event, vcpu, &sample, traces_capture);
}

const struct event_class tracepoint_class = { .unit = "events",
					      PROBED(0, .add_rules = add_rules, .hit = hit,
						     .list_fields = traces_list_fields) };
