#include "host/compare/moves.h"

#include "base/sorted.h"
#include "host/compare/names.h"
#include "host/profile/row_table.h"

/* Bounds the pairs that are tried, when two kernels have few names in common. */
#define MAX_PER_PLACE 512

/* Both are by side. */
struct costs {
	double own[SIDE_COUNT];
	double inclusive[SIDE_COUNT];
};

/* Costs that are summed by two function ids. The id 0 is the caller of outermost frames. */
struct pair {
	uint32_t first, second;
	struct costs costs;
};

struct finder {
	const struct runs *runs;
	const struct calltree *tree;
	struct costs *nodes;
	struct costs *functions;
	struct row_table *edges; /* a caller and its callee */

	/* The next two sum the losses as their base cost, and the gains as their new cost. */
	struct row_table *routes; /* a function that lost cost, and one that may have got it */
	struct row_table
		*places; /* a caller that both sides have, and a function somewhere below it */
};

static struct costs *pairs_get(struct row_table *pairs, uint32_t first, uint32_t second)
{
	return &((struct pair *)row_table_get(pairs, (uint32_t[]){ first, second }))->costs;
}

static void costs_add(struct costs *sum, const struct costs *more)
{
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		sum->own[side] += more->own[side];
		sum->inclusive[side] += more->inclusive[side];
	}
}

/* How much more own cost there is on @side: a loss for the base, and a gain for the new side. */
static double excess_on(const struct costs *costs, enum side side)
{
	return MAX(costs->own[side] - costs->own[!side], 0);
}

/* Noise moves every edge a little. Inlining takes most of one away, or makes a new one. */
static bool is_mostly_on(const double cost[SIDE_COUNT], enum side side)
{
	return cost[side] > 2 * cost[!side];
}

static uint32_t parent_of(const struct finder *finder, uint32_t node)
{
	return calltree_node(finder->tree, node)->parent;
}

static uint32_t function_of(const struct finder *finder, uint32_t node)
{
	return node ? calltree_node(finder->tree, node)->function->id : 0;
}

static struct costs *edge_into(const struct finder *finder, uint32_t node)
{
	return pairs_get(finder->edges, function_of(finder, parent_of(finder, node)),
			 function_of(finder, node));
}

/* A node comes after its parent, so that going backwards finds it complete. */
static void sum_costs(struct finder *finder)
{
	for (uint32_t node = finder->tree->nodes->len - 1; node; node--) {
		struct costs *costs = &finder->nodes[node];

		for (enum side side = 0; side < SIDE_COUNT; side++) {
			costs->own[side] = runs_path_cost(finder->runs, side, node);
			costs->inclusive[side] += costs->own[side];
			finder->nodes[parent_of(finder, node)].inclusive[side] +=
				costs->inclusive[side];
		}
		costs_add(&finder->functions[function_of(finder, node)], costs);
		costs_add(edge_into(finder, node), costs);
	}
}

/*
 * Cost that a function lost may have gone to the callers that inlined it, and cost that it gained
 * may have come from callers that no longer do. Follows the calls up while they are mostly on
 * @side.
 */
static void add_routes_along_edges(struct finder *finder, uint32_t node, enum side side)
{
	uint32_t id = function_of(finder, node);

	for (uint32_t above = parent_of(finder, node); above; above = parent_of(finder, above)) {
		uint32_t caller = function_of(finder, above);

		if (excess_on(&finder->functions[caller], !side) > 0)
			pairs_get(finder->routes, side == SIDE_BASE ? id : caller,
				  side == SIDE_BASE ? caller : id)
				->own[side] += excess_on(&finder->nodes[node], side);
		if (!is_mostly_on(edge_into(finder, above)->inclusive, side))
			break;
	}
}

/* The nearest caller that both sides have. Without stacks, all functions share the place 0. */
static uint32_t place_of(const struct finder *finder, uint32_t node)
{
	const double *cost;

	do {
		node = parent_of(finder, node);
		cost = finder->functions[function_of(finder, node)].inclusive;
	} while (node && !(cost[SIDE_BASE] > 0 && cost[SIDE_NEW] > 0));
	return function_of(finder, node);
}

static bool is_new_name(const struct finder *finder, const struct profile_function *function)
{
	return finder->functions[function->id].inclusive[SIDE_BASE] <= 0 &&
	       !names_have(finder->runs, SIDE_BASE, function);
}

static void add_node(struct finder *finder, uint32_t node, enum side side)
{
	const struct profile_function *function = calltree_node(finder->tree, node)->function;
	double excess = excess_on(&finder->nodes[node], side);

	if (excess <= 0 || excess_on(&finder->functions[function->id], side) <= 0 ||
	    !is_mostly_on(edge_into(finder, node)->own, side))
		return;
	add_routes_along_edges(finder, node, side);
	if (side == SIDE_BASE || is_new_name(finder, function))
		pairs_get(finder->places, place_of(finder, node), function->id)->own[side] +=
			excess;
}

static double excess_of(const struct pair *pair)
{
	return pair->costs.own[SIDE_BASE] + pair->costs.own[SIDE_NEW];
}

/* By place, and then the largest first. */
static int compare_placed(const void *left, const void *right)
{
	const struct pair *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(a->first, b->first)		   ?:
		       COMPARE(excess_of(b), excess_of(a)) ?:
							     COMPARE(a->second, b->second);
}

static void add_routes_in_place(struct finder *finder, struct pair *const *placed, size_t count)
{
	for (size_t from = 0; from < count; from++) {
		for (size_t to = 0; to < count; to++) {
			double most = MIN(placed[from]->costs.own[SIDE_BASE],
					  placed[to]->costs.own[SIDE_NEW]);

			if (most > 0)
				pairs_get(finder->routes, placed[from]->second, placed[to]->second)
					->own[SIDE_BASE] += most;
		}
	}
}

static void add_routes_to_new_names(struct finder *finder)
{
	GPtrArray *rows = finder->places->rows;
	struct pair *const *placed = (struct pair **)rows->pdata;

	g_ptr_array_sort(rows, compare_placed);
	for (guint first = 0, end = 1; first < rows->len; first = end++) {
		while (end < rows->len && placed[end]->first == placed[first]->first)
			end++;
		add_routes_in_place(finder, placed + first, MIN(end - first, MAX_PER_PLACE));
	}
}

/* 1 if the one function lost just what the other gained. */
static double likeness_of(const struct finder *finder, const struct pair *route)
{
	double lost = excess_on(&finder->functions[route->first], SIDE_BASE),
	       gained = excess_on(&finder->functions[route->second], SIDE_NEW);

	return MIN(lost, gained) / MAX(lost, gained);
}

static int compare_routes(const void *left, const void *right, void *finder)
{
	const struct pair *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(likeness_of(finder, b), likeness_of(finder, a)) ?:
		       COMPARE(a->first, b->first)		       ?:
		       COMPARE(a->second, b->second);
}

/* The best matches come first, so that what is left over stays with the function that grew. */
static GArray *follow_routes(struct finder *finder)
{
	GPtrArray *routes = finder->routes->rows;
	g_autofree double *moved = g_new0(double, finder->runs->names->functions->len + 1);
	GArray *moves = g_array_new(false, false, sizeof(struct move));

	g_ptr_array_sort_with_data(routes, compare_routes, finder);
	for (guint i = 0; i < routes->len; i++) {
		const struct pair *route = routes->pdata[i];
		struct move move = { .from = route->first, .to = route->second };
		double lost = excess_on(&finder->functions[move.from], SIDE_BASE),
		       gained = excess_on(&finder->functions[move.to], SIDE_NEW);

		move.cost = MIN(lost - moved[move.from], gained - moved[move.to]);
		move.cost = MIN(move.cost, excess_of(route));
		if (move.cost <= 0)
			continue;
		move.share = move.cost / lost;
		move.left = finder->functions[move.from].own[SIDE_NEW];
		moved[move.from] += move.cost;
		moved[move.to] += move.cost;
		g_array_append_val(moves, move);
	}
	return moves;
}

GArray *moves_find(const struct runs *runs)
{
	const struct calltree *tree = &runs->names->tree;
	g_autofree struct costs *nodes = g_new0(struct costs, tree->nodes->len);
	g_autofree struct costs *functions = g_new0(struct costs, runs->names->functions->len + 1);
	OWNED(row_table) edges = ROW_TABLE_NEW(struct pair, costs);
	OWNED(row_table) routes = ROW_TABLE_NEW(struct pair, costs);
	OWNED(row_table) places = ROW_TABLE_NEW(struct pair, costs);
	struct finder finder = { runs, tree, nodes, functions, edges, routes, places };

	sum_costs(&finder);
	for (uint32_t node = 1; node < tree->nodes->len; node++)
		for (enum side side = 0; side < SIDE_COUNT; side++)
			add_node(&finder, node, side);
	add_routes_to_new_names(&finder);
	return follow_routes(&finder);
}
