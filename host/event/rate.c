#include "host/event/rate.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "host/event/event.h"

#define COSTLY_HZ 199

const char *rate_read_vmscape(const char *vulnerabilities)
{
	g_autofree char *path = g_build_filename(vulnerabilities, "vmscape", NULL);
	g_autofree char *text = NULL;

	return g_file_get_contents(path, &text, NULL, NULL) ? g_intern_string(g_strstrip(text)) :
							      NULL;
}

/* The words are those of vmscape_strings[], in Linux's arch/x86/kernel/cpu/bugs.c. */
bool rate_is_flushed(struct sample_cost cost)
{
	if (!cost.vmscape || cost.exit == SAMPLE_EXIT_NONE)
		return false;
	return strstr(cost.vmscape, cost.exit == SAMPLE_EXIT_TO_VMM ? "IBPB" : "IBPB on VMEXIT");
}

uint64_t rate_default_hz(struct sample_cost cost)
{
	return cost.exit_ns >= RATE_SLOW_EXIT_NS || rate_is_flushed(cost) ? COSTLY_HZ :
									    EVENT_DEFAULT_HZ;
}

void rate_note(struct sample_cost cost, GPtrArray *notes)
{
	if (cost.exit_ns >= RATE_SLOW_EXIT_NS)
		text_add(notes,
			 "an exit from the guest takes %" PRIu64
			 " µs here, so the default rate is %d Hz",
			 cost.exit_ns / NS_PER_US, COSTLY_HZ);
	else if (rate_is_flushed(cost))
		text_add(notes,
			 "against VMSCAPE, this host flushes the branch predictor at each sample, "
			 "so the default rate is %d Hz",
			 COSTLY_HZ);
}
