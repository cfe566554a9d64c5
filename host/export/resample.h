/* For formats without weights: whole ticks of one period, in place of samples of many. */
#pragma once

#include "host/export/export.h"

struct resampler {
	uint64_t period;
	GHashTable *remainders; /* by key */
};

/* Picks the period, and adds a notice to @job if the samples' periods differ. */
struct resampler *resampler_new(const struct export_job *job);
void resampler_free(struct resampler *resampler);
DEFINE_OWNED(resampler);

/* What is left over is carried for @key, so that no key's sum is off by more than half a tick. */
uint64_t resampler_ticks(struct resampler *resampler, uint64_t key, uint64_t weight);
