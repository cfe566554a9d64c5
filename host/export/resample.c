#include "host/export/resample.h"

#include "base/text.h"

/* A period that divides all others is exact, and is taken unless it makes this many more ticks. */
#define MAX_GROWTH 4

static void find_divisor(void *context, const struct sample_row *sample)
{
	uint64_t *divisor = context;

	for (uint64_t other = sample->period; other && *divisor != 1;) {
		uint64_t rest = *divisor % other;

		*divisor = other;
		other = rest;
	}
}

struct resampler *resampler_new(const struct export_job *job)
{
	struct resampler *resampler = g_new(struct resampler, 1);
	struct tally all = job->profile->all;
	uint64_t divisor = 0;

	/* The profile was summed from the same samples, so they can be read. */
	for (guint i = 0; i < job->recordings->len; i++)
		selection_read(&job->options->selection, job->recordings->pdata[i], find_divisor,
			       &divisor, NULL);
	resampler->period = MAX(divisor, 1);
	if (all.weight / resampler->period / MAX_GROWTH > all.samples)
		resampler->period = all.weight / all.samples;
	resampler->remainders = g_hash_table_new(NULL, NULL);
	if (all.weight && divisor * all.samples != all.weight)
		text_add(job->notices,
			 "this format has no weights, so the samples are resampled to one period "
			 "of %s %s",
			 text_count(resampler->period).text, job->profile->event->unit);
	return resampler;
}

void resampler_free(struct resampler *resampler)
{
	g_hash_table_unref(resampler->remainders);
	g_free(resampler);
}

uint64_t resampler_ticks(struct resampler *resampler, uint64_t key, uint64_t weight)
{
	void *carried;
	uint64_t ticks = weight / resampler->period, rest;

	if (!g_hash_table_lookup_extended(resampler->remainders, GSIZE_TO_POINTER(key), NULL,
					  &carried))
		carried = GSIZE_TO_POINTER(resampler->period / 2);
	rest = GPOINTER_TO_SIZE(carried) + weight % resampler->period;
	g_hash_table_insert(resampler->remainders, GSIZE_TO_POINTER(key),
			    GSIZE_TO_POINTER(rest % resampler->period));
	return ticks + rest / resampler->period;
}
