/* What a pprof file is to hold: one sample for each stack and set of labels. */
#pragma once

#include "host/export/interchange/stacks.h"
#include "host/profile/row_table.h"

/* What tells two samples apart, besides the functions on their stacks. */
enum pprof_detail {
	PPROF_VCPU = 1 << 0,
	PPROF_CONTEXT = 1 << 1,
	PPROF_PHASE = 1 << 2,
	PPROF_TASK = 1 << 3,
	PPROF_INLINED = 1 << 4,
	PPROF_IDS = 1 << 5,
	PPROF_ADDRESSES = 1 << 6, /* with files and lines; needs PPROF_INLINED */
	PPROF_ALL = (1 << 7) - 1,
};

struct pprof_line {
	const char *inlined; /* the name of the function; NULL for the outermost */
	const char *file;
	int line;
};

struct pprof_location {
	const struct profile_function *function;
	const struct code *code; /* or NULL */
	uint64_t address;
	uint32_t without_address, without_inlined; /* the indexes of such locations */
	unsigned line_count;
	struct pprof_line lines[]; /* innermost first */
};

/* The index of the location that stands for frames that were left out. */
#define PPROF_OMITTED 0
#define PPROF_OMITTED_NAME "[omitted]"

#define PPROF_NO_ID UINT32_MAX

/* It is compared as bytes, so it has no padding, and its texts are interned. */
struct pprof_labels {
	const char *task, *phase; /* or NULL */
	uint32_t pid, tid, vcpu;  /* or PPROF_NO_ID */
	uint32_t context;	  /* or 0 */
};

struct pprof_sample {
	GBytes *stack; /* the uint32_t indexes of locations, innermost first; interned */
	struct pprof_labels labels;
	struct tally tally;
};

/* What all the versions of one profile share. */
struct pprof_store {
	struct stacks *source;
	GPtrArray *locations;
	unsigned details; /* those that any sample has */
	GHashTable *location_index;
	GHashTable *stacks;
	GStringChunk *texts;
};

struct pprof_samples {
	struct pprof_store *store;
	unsigned details;
	struct row_table *table;
	GPtrArray *rows; /* those of @table: struct pprof_sample */
};

struct pprof_store *pprof_store_new(void);
void pprof_store_free(struct pprof_store *store);
DEFINE_OWNED(pprof_store);

GBytes *pprof_store_stack(struct pprof_store *store, const uint32_t *frames, size_t depth);

static inline const uint32_t *pprof_frames(GBytes *stack, size_t *depth)
{
	const uint32_t *frames = g_bytes_get_data(stack, depth);

	*depth /= sizeof(*frames);
	return frames;
}

struct pprof_samples *pprof_samples_new(struct pprof_store *store, unsigned details);
void pprof_samples_free(struct pprof_samples *samples);
DEFINE_OWNED(pprof_samples);

/* Adds to the row with the same stack and labels, if there is one. */
void pprof_samples_add(struct pprof_samples *samples, const struct pprof_sample *sample);

/* The job's samples, with every detail. */
struct pprof_samples *pprof_samples_read(struct pprof_store *store, const struct export_job *job,
					 GError **error);

/* @samples summed so that only @details are left; NULL if that leaves more than @limit rows. */
struct pprof_samples *pprof_samples_keep(const struct pprof_samples *samples, unsigned details,
					 size_t limit);
