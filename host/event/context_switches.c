/* Switches between tasks, with the stack of the task that gets the CPU. */
#include "host/event/classes.h"

static bool add_rules(const struct probe_event *event, struct rules *rules, GError **error)
{
	rules_add(rules, event, event->name, SWITCH_SITE);
	return true;
}

static void hit(struct probe_event *event, struct sampler_vcpu *vcpu, const struct site *site)
{
	probe_event_count(event, vcpu, (struct capture){ .extent = CAPTURE_STACK });
}

const struct event_class context_switches_class = { "context-switches", "cs",
						    "switches between tasks", "events",
						    PROBED(0, add_rules, .hit = hit) };
