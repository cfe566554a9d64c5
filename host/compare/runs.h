/* The runs of a comparison, each reduced to what its functions cost, and to how long it took. */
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
	double work; /* its own instructions where they were counted, and else @own */
};

struct run_costs {
	double total, work;
	double elapsed_ns;
	uint64_t layout;
	GArray *functions; /* of struct cost, by the id of a function in @names; may be short */
};

struct runs {
	struct profile_options options;
	double percentile; /* if not 0, a function's cost is this percentile of its durations */
	bool force; /* recordings of another event, accelerator or CPU are taken, with a warning */

	GPtrArray *paths[SIDE_COUNT];
	GArray *costs[SIDE_COUNT];		   /* of struct run_costs */
	const struct run_facts *facts[SIDE_COUNT]; /* of the first run */
	const struct event_facts *event;
	unsigned traits, estimates; /* of the event, as in a profile */
	double weight_per_second;
	bool repeat;	      /* equal runs give equal counts */
	bool layouts_vary;    /* between the runs of each side */
	bool counts_all_code; /* whatever runs has a cost, as of cycles but not of cache misses */
	bool has_elapsed;     /* how long each run took is known, and is a result */
	bool lasted_a_set_time;
	bool has_lower_bound; /* a percentile is one, for a call that is unfinished */
	uint64_t samples, lost, truncated, unresolved;
	uint64_t passed_over; /* the most cost that the filters left out of one run */
	double sample_weight; /* of a usual sample */
	GPtrArray *warnings;
	GHashTable *kernel_warnings; /* those that are in @warnings, by side and without figures */

	/* Every function and path of either side. */
	struct profile *names;
	GArray *path_costs[SIDE_COUNT]; /* of double, by node: own cost, summed over the runs */
	bool has_stacks;
	GHashTable
		*code_names[SIDE_COUNT]; /* by module, the set of its functions; all are escaped */
};

struct runs *runs_new(const struct profile_options *options, bool force);

/* Empty ones with the same filters, for @event of the same commands. */
struct runs *runs_new_for_event(const struct runs *runs, const char *event);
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

/* The time of the whole command says nothing of one task or context. */
static inline bool runs_judge_elapsed(const struct runs *runs)
{
	return runs->has_elapsed && !runs->options.selection.tasks &&
	       !runs->options.selection.contexts;
}

static inline struct cost runs_cost(const struct run_costs *run, uint32_t id)
{
	return id < run->functions->len ? g_array_index(run->functions, struct cost, id) :
					  (struct cost){ 0 };
}

/* The mean over the runs of a side. */
struct cost runs_mean_cost(const struct runs *runs, enum side side, uint32_t id);
double runs_base_work(const struct runs *runs);

/* Adds a warning, unless it is there already. */
G_GNUC_PRINTF(2, 3) void runs_warn(struct runs *runs, const char *format, ...);

/* The samples that are cost: all but [idle], [steal] and [probe]. */
struct tally runs_busy(const struct profile *profile);

/* What another profile's function or path is in @names. Each is added there if it is new. */
struct profile_function *runs_function(struct runs *runs, const struct profile_function *function);
uint32_t runs_copy_path(struct runs *runs, const struct calltree *tree, uint32_t node);

/* The mean over the runs of a side. */
double runs_path_cost(const struct runs *runs, enum side side, uint32_t node);

/* The sum of one side's runs, for views. */
struct profile *runs_profile(const struct runs *runs, enum side side, GError **error);
