/*
 * The cache lines that moved between cores, from samples of line transfers. Lines at one offset in
 * objects of one type add up. All figures are estimates, and all names are escaped.
 */
#pragma once

#include "host/profile/row_table.h"
#include "host/profile/selection.h"

#define SHARED_LINE_SIZE 64

/* The cycles that cores waited for a line. */
struct transfer_cost {
	uint64_t transfers, cycles;
	uint64_t true_cycles, false_cycles; /* the rest are of neither kind */
	uint64_t far_cycles;		    /* for lines from another group of cores */
	double variance;		    /* of @cycles, from the sampling */
};

struct line_user {
	const char *function;
	uint64_t writes; /* else it reads */
	uint64_t cycles; /* 0 if it was only seen to make others wait */
};

struct line_member {
	unsigned byte, size; /* in the line */
	const char *name;    /* a member of a type, or else its place */
	const char *place;   /* as "counters+0x8" */
	const char *where;   /* that without its offset; empty for a plain address */
	bool is_typed;
	uint64_t object; /* tells the same member of two objects in the line apart */
	struct transfer_cost cost;
	struct row_table *users; /* of struct line_user, the dearest first */

	const struct line_member *rival; /* behind the largest part of its false sharing; or NULL */
	GHashTable *blamed;		 /* by other member, those cycles; or NULL */
};

/* What a line is counted under. */
struct line_anchor {
	const char *holder;  /* a type, a variable, a slab cache, or else an address */
	int64_t start;	     /* of the line in the holder, which may begin inside it */
	const char *cache;   /* the slab cache of a type; or NULL */
	uint64_t is_address; /* then @start is 0 */
};

struct shared_line {
	struct line_anchor anchor;
	uint64_t copies; /* how many lines add up to it */
	uint64_t vcpu_bits[4];
	struct transfer_cost cost;
	GPtrArray *members; /* by byte */
};

struct sharing_summary {
	struct row_table *lines; /* the dearest first */
	struct transfer_cost cost;
	GStringChunk *texts;
};

/* What its event of line transfers is called, as with ":k"; or NULL. */
const char *sharing_event(const struct recording *recording);

/* Of @recordings, whatever event @selection names. Fails if one lacks line transfers. */
struct sharing_summary *sharing_collect(const GPtrArray *recordings,
					const struct selection *selection, GError **error);
void sharing_summary_free(struct sharing_summary *summary);
DEFINE_OWNED(sharing_summary);

void transfer_cost_add(struct transfer_cost *sum, const struct transfer_cost *cost);

/* "true" or "false", for the kind with more cycles; or "unknown". */
const char *transfer_cost_kind(const struct transfer_cost *cost);

/* What the line is, and its cost against that of @all. */
char *shared_line_title(const struct shared_line *line);
char *shared_line_facts(const struct shared_line *line, const struct transfer_cost *all);
unsigned shared_line_vcpus(const struct shared_line *line);

/* Its name, with the variable that it is in. */
char *line_member_title(const struct line_member *member);

/* A name that stays when it moves: without a type, that of all in its variable or cache. */
char *line_member_key(const struct line_member *member);

/* Its first few readers or writers, with commas between them. Empty if there are none. */
char *line_member_users(const struct line_member *member, bool writes);
