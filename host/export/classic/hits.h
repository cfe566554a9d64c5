/* Ticks by address, which is all that the classic tools know of a profile. */
#pragma once

#include "host/export/resample.h"

struct hit {
	struct place place;
	uint64_t ticks;
};

/* Calls from one place in the kernel to a function of it. */
struct arc {
	uint64_t from;
	uint64_t to;
	uint64_t count;
};

struct hits {
	const struct code *kernel;
	struct address_range text; /* from _stext to _etext */
	uint64_t period;
	GArray *hits; /* of kernel mode: by code, the kernel's first, and then by address */
	GArray *arcs;
	bool counted; /* the counts of @arcs are calls, as probes saw them; otherwise ticks */
};

struct hits *hits_new(const struct code *kernel);
void hits_free(struct hits *hits);
DEFINE_OWNED(hits);

/* Uses the first recording's kernel. Samples of another build are matched by function name. */
struct hits *hits_collect(const struct export_job *job, struct resampler *resampler,
			  GError **error);

static inline const struct hit *hits_at(const struct hits *hits, guint index)
{
	return &g_array_index(hits->hits, struct hit, index);
}

bool hits_in_text(const struct hits *hits, const struct hit *hit);

/* Tells the user what share of the profile is not among @ticks, and @why. */
void hits_note_missing(const struct export_job *job, uint64_t period, uint64_t ticks,
		       const char *why);

/* The functions in @range, one on each line, as the classic tools can read them. */
void hits_write_map(const struct hits *hits, struct address_range range,
		    const struct export_job *job);
