/* What the model counts. */
#pragma once

#include <stdbool.h>

enum model_count {
	MODEL_CYCLES,
	MODEL_INSTRUCTIONS,
	MODEL_BRANCHES,
	MODEL_BRANCH_MISSES,

	/* Cycles lost to fetching code, to a misprediction, and to waiting for a result. */
	MODEL_FRONTEND_STALLS,
	MODEL_SPECULATION_STALLS,
	MODEL_BACKEND_STALLS,

	MODEL_FETCHES,
	MODEL_FETCH_MISSES,
	MODEL_FETCH_TLB_MISSES,

	/* All from here on are of accesses to data. */
	MODEL_LOADS,
	MODEL_STORES,

	/* And all from here on of those that miss the first level of a cache or a TLB. */
	MODEL_L1_LOAD_MISSES,
	MODEL_L1_STORE_MISSES,
	MODEL_LLC_LOADS,
	MODEL_LLC_STORES,
	MODEL_LLC_LOAD_MISSES,
	MODEL_LLC_STORE_MISSES,
	MODEL_TLB_LOAD_MISSES,
	MODEL_TLB_STORE_MISSES,
	MODEL_LLC_ACCESSES,
	MODEL_LLC_MISSES,
	MODEL_LINE_TRANSFERS,

	MODEL_COUNT_KINDS,
};

static inline bool model_count_has_data_address(enum model_count count)
{
	return count >= MODEL_LOADS;
}

static inline bool model_count_is_of_misses(enum model_count count)
{
	return count >= MODEL_L1_LOAD_MISSES;
}
