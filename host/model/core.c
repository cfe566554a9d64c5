#include "host/model/core.h"

struct core *core_new(struct uncore *uncore, unsigned index, struct pool *pool)
{
	struct core *core = pool_alloc(pool, sizeof(*core));

	core->store_count = STORE_QUEUE_SIZE + 1; /* so that an empty bucket has no recent store */
	core->received_line = UINT64_MAX;
	caches_init(&core->caches, uncore, index, core->counts);
	predictor_init(&core->predictor, pool);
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
	struct delay delay = caches_access(&core->caches, at, store ? ACCESS_STORE : ACCESS_LOAD,
					   core->origin + core->retired);

	if (store)
		core_commit(core, delay);
	core_stall(core, TICKS(store ? MAX(delay.busy, L1_LINE_CYCLES) :
				       delay.busy - MIN(delay.busy, L1_LINE_CYCLES)));
}

uint64_t core_search_stores(const struct core *core, uint64_t word, uint32_t number)
{
	for (uint32_t age, newer = 0;
	     (age = core->store_count - number) > newer && age <= STORE_QUEUE_SIZE; newer = age) {
		const struct queued_store *store = &core->stores[number % STORE_QUEUE_SIZE];

		if (store->word == word)
			return store->ready;
		number = store->earlier;
	}
	return 0;
}

void core_prefetch(struct core *core, const struct op *op, struct location at)
{
	struct delay delay = caches_search(
		&core->caches, at, op->kind == OP_PREFETCH_TO_WRITE ? ACCESS_STORE : ACCESS_LOAD,
		core->origin + core_address_ready(core, op));
	uint64_t arrival;

	core->dispatched += TICKS(delay.busy);
	if (delay.latency == L1_CYCLES)
		return;
	arrival = core_address_ready(core, op) + TICKS(delay.latency);
	core->prefetches[core->prefetch_count++ % MISSES_UNDER_WAY] =
		(typeof(*core->prefetches)){ caches_line(at.gpa), arrival };
	core->all_arrived = MAX(core->all_arrived, arrival);
}

uint64_t core_arrival(const struct core *core, uint64_t gpa)
{
	uint64_t arrival = 0;

	for (size_t i = 0; i < MISSES_UNDER_WAY; i++)
		if (core->prefetches[i].line == caches_line(gpa))
			arrival = MAX(arrival, core->prefetches[i].arrival);
	return arrival;
}

void core_sum_stalls(struct core *core)
{
	uint64_t *counts = core->counts;
	uint64_t others = counts[MODEL_INSTRUCTIONS] / DISPATCH_WIDTH +
			  counts[MODEL_FRONTEND_STALLS] + counts[MODEL_SPECULATION_STALLS];

	if (counts[MODEL_CYCLES] > others + counts[MODEL_BACKEND_STALLS])
		counts[MODEL_BACKEND_STALLS] = counts[MODEL_CYCLES] - others;
}
