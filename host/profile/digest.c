#include "host/profile/digest.h"

#include <math.h>

#include "host/profile/row_table.h"

/* What an interval leaves of the weight before it, and the part of a sample that is forgotten. */
#define DECAY 0.75
#define FORGOTTEN 0.05

/* All of a sample that a view tells apart. It has no padding, so it compares as bytes. */
struct key {
	uint32_t stack;
	uint32_t task;
	uint32_t phase;
	uint32_t fields;
	uint16_t vcpu;
	uint8_t event, state, flags, context, stop, user_stop;
};

struct entry {
	struct key key;
	struct sample_row example;
	struct tally all;
	struct tally interval;
	double decayed_samples;
	double decayed_weight;
};

struct digest {
	const struct recording *recording;
	const struct selection *selection;
	struct row_table *entries;
	guint chunks_read;
	uint64_t reset_ns;
	struct tally passed_over[FORMAT_MAX_EVENTS];
};

struct digest *digest_new(const struct recording *recording, const struct selection *selection)
{
	struct digest *digest = g_new0(struct digest, 1);

	digest->recording = recording;
	digest->selection = selection;
	digest->entries = row_table_new(sizeof(struct key), sizeof(struct entry));
	return digest;
}

void digest_free(struct digest *digest)
{
	row_table_free(digest->entries);
	g_free(digest);
}

static void add_sample(void *context, const struct sample_row *sample)
{
	struct digest *digest = context;
	const struct key key = {
		.stack = sample->stack,
		.task = sample->task,
		.phase = recording_phase_number(digest->recording, sample->time_ns),
		.fields = sample->fields,
		.vcpu = sample->vcpu,
		.event = sample->event,
		.state = sample->state,
		.flags = sample->flags,
		.context = sample->context,
		.stop = sample->stop,
		.user_stop = sample->user_stop,
	};
	struct entry *entry = row_table_get(digest->entries, &key);
	struct tally one = { 1, sample->period };

	if (!entry->all.samples)
		entry->example = *sample;
	tally_add(&entry->all, one);
	tally_add(&entry->interval, one);
	entry->decayed_samples++;
	entry->decayed_weight += (double)sample->period;
}

bool digest_update(struct digest *digest, GError **error)
{
	const struct recording *recording = digest->recording;
	guint first_chunk = digest->chunks_read;

	if (digest->reset_ns != recording->reset_ns) {
		digest->reset_ns = recording->reset_ns;
		row_table_free(digest->entries);
		digest->entries = row_table_new(sizeof(struct key), sizeof(struct entry));
		memset(digest->passed_over, 0, sizeof(digest->passed_over));
	}
	digest->chunks_read = recording->sample_chunks->len;
	return selection_read_from(digest->selection, recording, SELECTION_ALL_EVENTS, first_chunk,
				   add_sample, digest, digest->passed_over, error);
}

void digest_next_interval(struct digest *digest)
{
	for (guint i = 0; i < digest->entries->rows->len; i++) {
		struct entry *entry = digest->entries->rows->pdata[i];
		double kept = entry->decayed_samples * DECAY < FORGOTTEN ? 0 : DECAY;

		entry->interval = (struct tally){ 0 };
		entry->decayed_samples *= kept;
		entry->decayed_weight *= kept;
	}
}

static struct tally tally_of(const struct entry *entry, enum digest_span span)
{
	if (span == DIGEST_DECAYING)
		return (struct tally){ (uint64_t)ceil(entry->decayed_samples),
				       (uint64_t)ceil(MIN(entry->decayed_weight, 0x1p63)) };
	return span == DIGEST_ALL ? entry->all : entry->interval;
}

GArray *digest_sums(const struct digest *digest, unsigned event, enum digest_span span)
{
	GArray *sums = g_array_new(false, false, sizeof(struct sample_sum));

	for (guint i = 0; i < digest->entries->rows->len; i++) {
		const struct entry *entry = digest->entries->rows->pdata[i];
		struct tally tally = tally_of(entry, span);
		struct sample_sum sum = { .sample = entry->example, .count = tally.samples };

		sum.sample.period = tally.weight;
		if (entry->key.event == event && sum.count)
			g_array_append_val(sums, sum);
	}
	return sums;
}

struct tally digest_passed_over(const struct digest *digest, unsigned event)
{
	return digest->passed_over[event];
}
