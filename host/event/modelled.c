/* The events that the model gives, under the emulator. */
#include "host/event/names.h"

/* Each gives a sample about as often as the first. */
#define OFTEN 50000
#define AT_TIMES 10000
#define SELDOM 200

const struct event_class modelled_class = {
	.unit = "events",
	.need = NEED_MODEL,
	.traits = TRAIT_MODELLED | TRAIT_REPEATABLE | TRAIT_EXACT_SELF,
};

const struct modelled_event modelled_events[] = {
	{ "cycles", MODEL_CYCLES, OFTEN },
	{ "ref-cycles", MODEL_CYCLES, OFTEN },
	{ "instructions", MODEL_INSTRUCTIONS, OFTEN },
	{ "branches", MODEL_BRANCHES, AT_TIMES },
	{ "branch-misses", MODEL_BRANCH_MISSES, SELDOM },
	{ "cache-references", MODEL_LLC_ACCESSES, SELDOM },
	{ "cache-misses", MODEL_LLC_MISSES, SELDOM },
	{ "stalled-cycles-frontend", MODEL_FRONTEND_STALLS, AT_TIMES },
	{ "stalled-cycles-backend", MODEL_BACKEND_STALLS, OFTEN },
	{ "stalled-cycles-speculation", MODEL_SPECULATION_STALLS, AT_TIMES },
	{ "L1-dcache-loads", MODEL_LOADS, AT_TIMES },
	{ "L1-dcache-load-misses", MODEL_L1_LOAD_MISSES, SELDOM },
	{ "L1-dcache-stores", MODEL_STORES, AT_TIMES },
	{ "L1-dcache-store-misses", MODEL_L1_STORE_MISSES, SELDOM },
	{ "L1-icache-loads", MODEL_FETCHES, AT_TIMES },
	{ "L1-icache-load-misses", MODEL_FETCH_MISSES, SELDOM },
	{ "LLC-loads", MODEL_LLC_LOADS, SELDOM },
	{ "LLC-load-misses", MODEL_LLC_LOAD_MISSES, SELDOM },
	{ "LLC-stores", MODEL_LLC_STORES, SELDOM },
	{ "LLC-store-misses", MODEL_LLC_STORE_MISSES, SELDOM },
	{ "dTLB-loads", MODEL_LOADS, AT_TIMES },
	{ "dTLB-load-misses", MODEL_TLB_LOAD_MISSES, SELDOM },
	{ "dTLB-stores", MODEL_STORES, AT_TIMES },
	{ "dTLB-store-misses", MODEL_TLB_STORE_MISSES, SELDOM },
	{ "iTLB-loads", MODEL_FETCHES, AT_TIMES },
	{ "iTLB-load-misses", MODEL_FETCH_TLB_MISSES, SELDOM },
	{ "branch-loads", MODEL_BRANCHES, AT_TIMES },
	{ "branch-load-misses", MODEL_BRANCH_MISSES, SELDOM },
	{ "line-transfers", MODEL_LINE_TRANSFERS, SELDOM },
	{ 0 },
};

const struct modelled_event *modelled_find(const char *name)
{
	for (const struct modelled_event *event = modelled_events; event->name; event++)
		if (g_ascii_strcasecmp(name, event->name) == 0)
			return event;
	return NULL;
}
