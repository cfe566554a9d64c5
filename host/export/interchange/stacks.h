/* The selected samples one by one, with stacks that have both a report's names and addresses. */
#pragma once

#include "host/export/export.h"
#include "host/profile/naming.h"

/* A frame as a report shows it, on one path. A bucket has an empty @place. */
struct site {
	uint32_t caller; /* a lower index; 0 for none */
	const struct profile_function *function;
	struct place place;
};

struct stacks {
	struct profile *names; /* its functions are shared by all recordings, and have no sums */
	GArray *sites;	       /* index 0 stands for none */

	/* The recording that is being read. */
	const struct recording *recording;
	guint recording_index;
	struct sources *sources;
};

struct stacks *stacks_new(void);
void stacks_free(struct stacks *stacks);
DEFINE_OWNED(stacks);

/* @site is the innermost of @sample, and never 0. */
typedef void stacks_visitor(void *context, const struct sample_row *sample, uint32_t site);

/* With @inlined, each inlined function is a site. */
bool stacks_read(struct stacks *stacks, const struct export_job *job, bool inlined,
		 stacks_visitor *visit, void *context, GError **error);

/* Stale after the next sample. */
static inline const struct site *stacks_site(const struct stacks *stacks, uint32_t index)
{
	return &g_array_index(stacks->sites, struct site, index);
}

/* A copy of @text that lasts as long as @stacks. */
static inline char *stacks_keep(const struct stacks *stacks, const GString *text)
{
	return g_string_chunk_insert(stacks->names->texts, text->str);
}
