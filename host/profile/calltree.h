/*
 * Call paths as a tree of functions. Node 0 is the root, and a child's index follows its parent's.
 */
#pragma once

#include "base/bytes.h"

/* A share is always one of weights, which sum periods, never one of sample counts. */
struct tally {
	uint64_t samples;
	uint64_t weight;
};

static inline void tally_add(struct tally *sum, struct tally more)
{
	sum->samples += more.samples;
	sum->weight += more.weight;
}

struct profile_function;

struct call_node {
	struct profile_function *function; /* NULL at the root */
	uint32_t parent;
	uint32_t first_child; /* 0 for none; set by calltree_finish(), heaviest first */
	uint32_t next_sibling;
	struct tally self;
	struct tally total;
};

struct calltree {
	GArray *nodes;
	GHashTable *children;
};

void calltree_init(struct calltree *tree);
void calltree_clear(struct calltree *tree);

/* Finds or adds. Pointers to nodes are stale afterwards. */
uint32_t calltree_child(struct calltree *tree, uint32_t parent, struct profile_function *function);

/* Sums the totals and orders the children. */
void calltree_finish(struct calltree *tree);

static inline struct call_node *calltree_node(const struct calltree *tree, uint32_t index)
{
	return &g_array_index(tree->nodes, struct call_node, index);
}

/* Whether the function of @index is further out on its path too. */
bool calltree_is_recursive(const struct calltree *tree, uint32_t index);

typedef bool calltree_filter(const struct profile_function *function, const void *context);

/* Builds, in @callers, the paths that lead to the functions that @wanted accepts, inside out. */
void calltree_invert(const struct calltree *tree, calltree_filter *wanted, const void *context,
		     struct calltree *callers);

/* Builds, in @callees, all that those functions call, wherever they were called from. */
void calltree_descend(const struct calltree *tree, calltree_filter *wanted, const void *context,
		      struct calltree *callees);
