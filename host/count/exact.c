#include "host/count/exact.h"

#include "base/text.h"
#include "host/guest/machine.h"

bool exact_open(struct exact *exact, struct counts *counts, const char *path, GError **error)
{
	struct recording *recording = recording_open(path, error);

	*exact = (struct exact){ .counts = counts, .recording = recording };
	for (unsigned i = 0; recording && i < recording->facts->event_count; i++) {
		const struct event_facts *event = recording_event(recording, i);

		exact->rows[i] =
			counts_add_row(counts, event->requested, g_intern_string(event->unit));
		exact->rows[i]->from_perf = event->traits & TRAIT_MODELLED;
		if (*event->fallback)
			exact->rows[i]->used = g_intern_string(event->used);
	}
	return recording;
}

static void add_sample(void *context, const struct sample_row *sample)
{
	const struct exact *exact = context;
	struct count_row *row =
		sample->event < FORMAT_MAX_EVENTS ? exact->rows[sample->event] : NULL;
	struct cursor fields = recording_fields(exact->recording, sample);
	struct value reason;
	unsigned traits;

	if (!row || sample->vcpu >= exact->counts->vcpus)
		return;
	count_row_add(row, sample->vcpu, (struct counter_reading){ .value = sample->period });
	traits = recording_event(exact->recording, sample->event)->traits;
	if (traits & TRAIT_CALLS)
		count_row_add_part(row, recording_frame_name(exact->recording, sample->stack),
				   sample->period);
	else if (traits & TRAIT_EXITS)
		count_row_add_part(row, value_next(&fields, &reason) ? reason.text : "[unknown]",
				   sample->period);
}

bool exact_collect(struct exact *exact, GError **error)
{
	if (!recording_follow(exact->recording, error) ||
	    !recording_read_samples(exact->recording, exact->chunks_read, add_sample, exact, error))
		return false;
	exact->chunks_read = exact->recording->sample_chunks->len;
	return true;
}

void exact_finish(const struct exact *exact)
{
	const struct run_facts *facts = exact->recording->facts;
	uint64_t lost = facts->losses[LOSS_RING_FULL] + facts->losses[LOSS_PROBE];
	uint64_t hits = facts->probes.hits;

	if (lost)
		text_add(exact->counts->notes, "%s exact events were lost, and are in no count",
			 text_count(lost).text);
	if (hits && strcmp(exact->counts->clock, machine_clock_name(CLOCK_OF_HOST)) == 0)
		text_add(exact->counts->notes,
			 "%s probe hits cost the guest about %.1f ms, and so raise its times and "
			 "counters",
			 text_count(hits).text, (double)facts->probes.cost_ns / (double)NS_PER_MS);
}
