/* The selected samples of some recordings, summed by symbol. All its names are escaped. */
#pragma once

#include "base/array.h"
#include "host/profile/calltree.h"
#include "host/profile/selection.h"

enum function_kind {
	FUNCTION_OTHER,
	FUNCTION_KERNEL,
	FUNCTION_MODULE, /* or other code that was loaded, such as a BPF program */
	FUNCTION_USER,
	FUNCTION_WAITING, /* [idle] and [steal] */
};

struct profile_function {
	uint32_t id;
	char *key; /* tells it from its namesakes, in any profile; not escaped */
	char *name;
	char *symbol; /* the mangled form of @name, or NULL */
	char *module; /* a bucket is its own module */
	char **aliases;
	bool inlined;
	enum function_kind kind;
	struct tally self;
	struct tally total;
	struct tally irqs_off; /* of @self */
	uint64_t instructions; /* of its own, with TRAIT_EXACT_SELF */
	uint64_t calls;
	GHashTable *callers; /* of struct caller; NULL unless its calls were counted */
};

/* What else than by function the samples are summed by. */
struct grouping;

struct profile_group {
	char *name;	      /* all of @names */
	char **names;	      /* by each key */
	json_object *details; /* its fields in JSON, or NULL */
	struct tally self;
	struct tally irqs_off;
};

/* Samples that differ in nothing but time. The period of @sample is the sum of theirs. */
struct sample_sum {
	struct sample_row sample;
	uint64_t count;

	/* Where profile_add_sums() counted them; NULL for steal. */
	const struct profile_function *function;
	const struct profile_group *group;
};

struct profile_options {
	struct selection selection;
	const struct grouping *grouping; /* or NULL */
	bool inlined;			 /* show inlined functions as frames */
	bool fold_copies; /* f.isra.0, f.cold and other functions called f count as one */
	char **debug_places;
	GHashTable *unnamed; /* the modules and programs that are to go without names, or NULL */
};

struct profile {
	const struct run_facts *facts;	 /* of the first recording, but with the counts of all */
	const struct event_facts *event; /* one of those of @facts */
	unsigned traits;		 /* of the event */
	const char *weight;		 /* the field that hits are weighed by, or NULL */
	unsigned estimates;		 /* of enum estimate_figure */
	uint64_t stack_period;		 /* of those: the longest that any recording has */
	unsigned recordings;
	uint64_t sampled_ns;
	uint64_t losses[LOSS_COUNT];
	struct tally passed_over;
	GPtrArray *warnings; /* of char *; these are not escaped */

	struct tally steal; /* in nothing below, unless the selection counts it */
	struct tally all;
	struct tally states[SAMPLE_STATE_COUNT];
	struct tally irqs_off;
	struct tally unknown; /* kernel samples in no known function */
	uint64_t stops[UNWIND_STOP_COUNT];
	uint64_t user_stops[UNWIND_STOP_COUNT];

	/* The heaviest first, once finished. */
	GPtrArray *functions;
	GPtrArray *groups;
	struct calltree tree;

	bool fold_copies;
	GHashTable *unnamed;
	GHashTable *function_index;
	GHashTable *group_index;
	GHashTable *notes_seen;
	GStringChunk *texts;
};

struct profile *profile_new(void);
void profile_free(struct profile *profile);
DEFINE_OWNED(profile);

/* Refuses a recording of another event or accelerator than those before it. */
bool profile_add(struct profile *profile, const struct recording *recording,
		 const struct profile_options *options, GError **error);

/* Adds @sums, of struct sample_sum and all of @event; or if that is NULL, the selected samples. */
bool profile_add_sums(struct profile *profile, const struct recording *recording,
		      const struct profile_options *options, unsigned event, GArray *sums,
		      GError **error);
void profile_finish(struct profile *profile);

/* An escaped copy of @text that lasts as long as @profile, as the names of its functions do. */
char *profile_escape(struct profile *profile, const char *text);

/* Finds or adds. @key tells it from all others. */
struct profile_function *profile_function(struct profile *profile, const char *key,
					  const char *module, const char *name);

/* Appends to @list the names of the functions on the path to the node @index, outermost first. */
void profile_list_path(json_object *list, const struct calltree *tree, uint32_t index);

/* The same path as "inner ← outer", with at most @limit names. */
char *profile_path_text(const struct calltree *tree, uint32_t index, unsigned limit);

bool profile_function_is(const struct profile_function *function, const void *name);

/* Fails, with the nearest name, unless a sampled function is called @name. */
bool profile_check_function(const struct profile *profile, const char *name, GError **error);

/* How much of its weight makes a second, or 0 if that is no measure of time. */
double profile_weight_per_second(const struct profile *profile);

uint64_t profile_lost(const struct profile *profile);

struct stack_counts {
	uint64_t complete, truncated;
};

/* Of a profile's @stops or @user_stops. */
struct stack_counts profile_count_stacks(const uint64_t stops[UNWIND_STOP_COUNT]);

/* What the vCPUs spent in the guest's own code: the whole of which @irqs_off is a part. */
uint64_t profile_running_weight(const struct profile *profile);
