/* The runs of a comparison, each reduced to what its functions cost. Waiting is no cost. */
#pragma once

#include "host/profile/profile.h"

enum side {
	SIDE_BASE,
	SIDE_NEW,
	SIDE_COUNT,
};

struct cost {
	double own;
	double inclusive;
};

struct run_costs {
	double total;
	GArray *functions; /* of struct cost, by the id of a function in @names; may be short */
};

struct runs {
	struct profile_options options;
	double percentile; /* if not 0, a function's cost is this percentile of its durations */
	bool force; /* recordings of another event, accelerator or CPU are taken, with a warning */

	GPtrArray *paths[SIDE_COUNT];
	GArray *costs[SIDE_COUNT];	/* of struct run_costs */
	json_object *infos[SIDE_COUNT]; /* of the first run */
	json_object *event;
	bool exact; /* equal runs give equal counts, so that no statistics are needed */
	uint64_t samples, lost, truncated, unresolved;
	double sample_weight; /* of a usual sample */
	GPtrArray *warnings;
	GHashTable *kernel_warnings; /* those that are in @warnings, by side and without figures */

	/* Every function and path of either side. */
	struct profile *names;
	GArray *path_costs[SIDE_COUNT]; /* of double, by node: own cost, summed over the runs */
	bool has_stacks;
	GHashTable *base_names; /* of all the base's code, whether it ran or not */
};

struct runs *runs_new(const struct profile_options *options, bool force);
void runs_free(struct runs *runs);
DEFINE_OWNED(runs);

bool runs_add(struct runs *runs, enum side side, const char *path, GError **error);

static inline unsigned runs_count(const struct runs *runs, enum side side)
{
	return runs->costs[side]->len;
}

static inline const char *runs_side_name(enum side side)
{
	return side == SIDE_BASE ? "base" : "new";
}

/* Whether the base's code has a function of that name. */
bool runs_base_has(const struct runs *runs, const struct profile_function *function);

/* The samples that are cost: all but [idle], [steal] and [probe]. */
struct tally runs_busy(const struct profile *profile);

/* The mean over the runs of a side. */
double runs_path_cost(const struct runs *runs, enum side side, uint32_t node);

/* The sum of one side's runs, for views. */
struct profile *runs_profile(const struct runs *runs, enum side side, GError **error);
