#include "host/compare/moves.h"

/* The own cost of @callee while @caller calls it. Function 0 is the caller of outermost frames. */
struct edge {
	uint32_t caller, callee;
	double cost[SIDE_COUNT];
};

struct balance {
	double own[SIDE_COUNT];
	double freed;  /* by callees that are mostly gone */
	double gained; /* by callees that are mostly new */
};

static GHashTable *sum_edges(const struct runs *runs, struct balance *balances)
{
	GHashTable *edges = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
	const struct calltree *tree = &runs->names->tree;

	for (uint32_t index = 1; index < tree->nodes->len; index++) {
		const struct call_node *node = calltree_node(tree, index);
		struct edge key = {
			.caller =
				node->parent ? calltree_node(tree, node->parent)->function->id : 0,
			.callee = node->function->id
		};
		struct edge *edge = g_hash_table_lookup(edges, &key);

		if (!edge)
			g_hash_table_add(edges, edge = g_memdup2(&key, sizeof(key)));
		for (enum side side = 0; side < SIDE_COUNT; side++) {
			edge->cost[side] += runs_path_cost(runs, side, index);
			balances[edge->callee].own[side] += runs_path_cost(runs, side, index);
		}
	}
	return edges;
}

static double rise_of(const double cost[SIDE_COUNT])
{
	return cost[SIDE_NEW] - cost[SIDE_BASE];
}

/* Noise moves every edge a little. Inlining takes most of one away, or makes a new one. */
static bool is_mostly_on(const struct edge *edge, enum side side)
{
	return edge->cost[side] > 2 * edge->cost[!side];
}

/*
 * Without stacks nothing says who the neighbours are, so each that rose gets a part of what fell.
 */
static void share_blindly(const struct balance *balances, size_t count, double *moved)
{
	double freed = 0, gained = 0;

	for (size_t id = 1; id < count; id++) {
		freed += balances[id].own[SIDE_BASE] > 2 * balances[id].own[SIDE_NEW] ?
				 -rise_of(balances[id].own) :
				 0;
		gained += MAX(rise_of(balances[id].own), 0);
	}
	for (size_t id = 1; gained > 0 && id < count; id++)
		moved[id] = MAX(rise_of(balances[id].own), 0) * MIN(freed / gained, 1);
}

double *moves_find(const struct runs *runs)
{
	size_t count = runs->names->functions->len + 1;
	g_autofree struct balance *balances = g_new0(struct balance, count);
	g_autoptr(GHashTable) edges = sum_edges(runs, balances);
	g_autoptr(GList) list = g_hash_table_get_keys(edges);
	double *moved = g_new0(double, count);

	if (!runs->has_stacks) {
		share_blindly(balances, count, moved);
		return moved;
	}
	for (const GList *item = list; item; item = item->next) {
		const struct edge *edge = item->data;

		balances[edge->caller].freed -=
			is_mostly_on(edge, SIDE_BASE) ? rise_of(edge->cost) : 0;
		balances[edge->caller].gained +=
			is_mostly_on(edge, SIDE_NEW) ? rise_of(edge->cost) : 0;
	}
	for (size_t id = 1; id < count; id++)
		moved[id] = MIN(balances[id].freed, MAX(rise_of(balances[id].own), 0));
	for (const GList *item = list; item; item = item->next) {
		const struct edge *edge = item->data;
		const struct balance *caller = &balances[edge->caller];
		double spare = MAX(caller->freed - rise_of(caller->own), 0);

		if (edge->caller && is_mostly_on(edge, SIDE_NEW))
			moved[edge->callee] += rise_of(edge->cost) * MIN(spare / caller->gained, 1);
	}
	return moved;
}

uint32_t moves_explain(const struct runs *runs, const struct profile_function *function)
{
	const struct calltree *tree = &runs->names->tree;
	uint32_t best = 0;
	double most = 0;

	for (uint32_t index = 1; index < tree->nodes->len; index++) {
		double gain = calltree_node(tree, index)->function == function ?
				      runs_path_cost(runs, SIDE_NEW, index) -
					      runs_path_cost(runs, SIDE_BASE, index) :
				      0;

		if (gain > most) {
			most = gain;
			best = index;
		}
	}
	return best;
}
