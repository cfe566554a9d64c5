/* Switches between tasks, with the stack of the task that gets the CPU. */
#include "host/event/classes.h"

static void hit(struct probe_event *event, struct sampler_vcpu *vcpu, const struct site *site)
{
	probe_event_count(event, vcpu, (struct capture){ .extent = CAPTURE_STACK });
}

const struct event_class context_switches_class = {
	"context-switches", "switches between tasks", "events", .alias = "cs",
	PROBED(0, .functions = NAMES(SWITCH_SITE), .hit = hit)
};
