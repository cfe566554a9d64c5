/* Makes a profile small enough for Pyroscope with its default limits. No weight is lost. */
#pragma once

#include "host/export/interchange/pprof_samples.h"

struct pprof_scale {
	/* The size of the file before it is compressed. */
	size_t (*measure)(const struct pprof_samples *samples, const void *context);
	const void *context;
};

/*
 * A detail is kept for all samples or for none, so that no filter finds just a part of its share.
 * Only if no detail is left to give up do the lightest stacks lose frames.
 */
struct pprof_samples *pprof_fit(const struct pprof_samples *all, const struct pprof_scale *scale);

/* What @fitted lacks, or NULL if it is whole. */
char *pprof_fit_describe(const struct pprof_samples *fitted);
