/* The tracers that time a wait from one tracepoint to another. */
#pragma once

#include "host/probe/hit.h"

#define WAITS_MAX (1U << 16) /* under way at once */

struct wait_tracer {
	const char *const *fields; /* of its samples */
	/* @waits has the held hits, by a key of the tracer's choice, and is locked. */
	void (*see)(GHashTable *waits, const struct hit *hit, unsigned event);
};

extern const struct wait_tracer wakeup_tracer, contention_tracer;

/* Takes @held over. */
static inline void waits_begin(GHashTable *waits, const struct hit *hit, void *key,
			       struct held_hit *held)
{
	if (g_hash_table_size(waits) < WAITS_MAX) {
		g_hash_table_insert(waits, key, held);
		return;
	}
	sampler_count_loss(hit->sampler, hit->index, LOSS_PROBE, 1);
	g_free(held);
}

/* Their ends may have come on a CPU that passed on no hits. */
static inline void waits_doubt(GHashTable *waits)
{
	struct held_hit *held;
	GHashTableIter each;

	for (g_hash_table_iter_init(&each, waits);
	     g_hash_table_iter_next(&each, NULL, (void **)&held);)
		held->may_have_ended = true;
}
