#include "host/model/core.h"

#include <stdlib.h>

struct core *core_new(struct last_level *last, unsigned index)
{
	struct core *core = calloc(1, sizeof(*core));

	if (core)
		caches_init(&core->caches, last, index, core->counts);
	return core;
}

void core_stall(struct core *core, uint64_t ticks)
{
	core->dispatched = core->retired = MAX(core->dispatched, core->retired) + ticks;
	core->counts[MODEL_CYCLES] = core->retired / TICKS_PER_CYCLE;
}

/* A copy's loads go on beside its stores. */
void core_stream(struct core *core, struct location at, bool store)
{
	struct delay delay = caches_access(&core->caches, at, store);

	core_stall(core, TICKS(store ? MAX(delay.busy, L1_LINE_CYCLES) :
				       delay.busy - MIN(delay.busy, L1_LINE_CYCLES)));
}

void core_sum_stalls(struct core *core)
{
	uint64_t *counts = core->counts;
	uint64_t others = counts[MODEL_INSTRUCTIONS] / DISPATCH_WIDTH +
			  counts[MODEL_FRONTEND_STALLS] + counts[MODEL_SPECULATION_STALLS];

	if (counts[MODEL_CYCLES] > others + counts[MODEL_BACKEND_STALLS])
		counts[MODEL_BACKEND_STALLS] = counts[MODEL_CYCLES] - others;
}
