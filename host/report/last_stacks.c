#include "host/profile/naming.h"
#include "host/report/report.h"

#define MAX_VCPUS_SHOWN 256

/* How many of a vCPU's last samples are kept. The most frequent stack among them is shown. */
#define RECENT 32

struct history {
	bool looked; /* these were taken at the timeout, and replace all earlier ones */
	uint64_t count;
	struct sample_row samples[RECENT];
};

static void remember(void *context, const struct sample_row *sample)
{
	struct history *history = (struct history *)context + sample->vcpu;
	bool looks = sample->event == FORMAT_LAST_LOOK;

	if (sample->vcpu >= MAX_VCPUS_SHOWN || sample->state == SAMPLE_STEAL ||
	    (history->looked && !looks))
		return;
	if (looks && !history->looked)
		*history = (struct history){ .looked = true };
	history->samples[history->count++ % RECENT] = *sample;
}

static uint32_t usual_node(struct naming *naming, const struct history *history)
{
	size_t count = MIN(history->count, RECENT), most = 0;
	uint32_t nodes[RECENT], usual = 0;

	for (size_t i = 0; i < count; i++) {
		size_t equal = 0;

		nodes[i] = naming_node(naming, &history->samples[i]);
		for (size_t j = 0; j <= i; j++)
			equal += nodes[j] == nodes[i];
		if (equal > most) {
			most = equal;
			usual = nodes[i];
		}
	}
	return usual;
}

bool report_last_stacks(GString *out, const struct recording *recording, GError **error)
{
	g_autofree struct history *histories = g_new0(struct history, MAX_VCPUS_SHOWN);
	OWNED(profile) profile = profile_new();
	OWNED(naming) naming = naming_new(profile, recording, NULL);

	if (!recording_read_samples(recording, 0, remember, histories, error))
		return false;
	for (unsigned vcpu = 0; vcpu < MAX_VCPUS_SHOWN; vcpu++) {
		uint32_t index = usual_node(naming, &histories[vcpu]);

		if (index)
			g_string_append_printf(out, "At the end, vCPU %u was in:\n", vcpu);
		for (; index; index = calltree_node(&profile->tree, index)->parent)
			g_string_append_printf(
				out, "    %s\n",
				calltree_node(&profile->tree, index)->function->name);
	}
	return true;
}
