#include "host/compare/waits.h"

#include "base/text.h"

/* A function is the cause only if its waits gain this part of the added time. */
#define LEAST_EXPLAINED 0.2

/* Functions that implement waiting. The cause of a wait is the first caller outside them. */
static const char *const primitives[] = {
	"finish_task_switch",
	"*schedule*",
	"*msleep*",
	"usleep_range*",
	"fsleep",
	"ssleep",
	"*wait_for_common*",
	"wait_for_completion*",
	"do_wait_for_common",
	"__wait_rcu_gp",
	"*synchronize_*",
	"rcu_barrier*",
	"*mutex_lock*",
	"rwsem_down_*",
	"down",
	"down_*",
	"__down*",
	"*cond_resched*",
	"*flush_work",
	"*flush_workqueue",
	"bit_wait*",
	"*wait_on_bit*",
	"wait_woken",
	"*percpu_down_*",
	"percpu_rwsem_wait",
	NULL,
};

/* Where a shell and our init wait for the command, however it spends its time. These count less. */
static const char *const for_children[] = { "do_wait", "kernel_wait4", "__x64_sys_ppoll", NULL };

struct waiter {
	double ns[SIDE_COUNT];
	uint32_t path; /* that gained the most */
	double path_gain;
};

static const struct profile_function *waiter_of(const struct calltree *tree, uint32_t index)
{
	const struct call_node *node = calltree_node(tree, index);

	while (node->parent && text_matches_any(primitives, node->function->name))
		node = calltree_node(tree, node->parent);
	return node->function;
}

static bool waits_for_child(const struct calltree *tree, uint32_t index)
{
	for (; index; index = calltree_node(tree, index)->parent)
		if (text_matches_any(for_children, calltree_node(tree, index)->function->name))
			return true;
	return false;
}

static void add_path(struct waiter *waiters, const struct runs *waits, uint32_t node)
{
	double base = runs_path_cost(waits, SIDE_BASE, node),
	       new = runs_path_cost(waits, SIDE_NEW, node);
	struct waiter *waiter;

	if (base + new <= 0)
		return;
	waiter = &waiters[waiter_of(&waits->names->tree, node)->id];
	waiter->ns[SIDE_BASE] += base;
	waiter->ns[SIDE_NEW] += new;
	if (new - base > waiter->path_gain) {
		waiter->path_gain = new - base;
		waiter->path = node;
	}
}

/* A wait that only moved, as a preemption does with the tick, adds nothing to this. */
static double net_gain(const struct runs *waits)
{
	const struct calltree *tree = &waits->names->tree;
	double gain = 0;

	for (uint32_t node = 1; node < tree->nodes->len; node++)
		if (!waits_for_child(tree, node))
			gain += runs_path_cost(waits, SIDE_NEW, node) -
				runs_path_cost(waits, SIDE_BASE, node);
	return gain;
}

/*
 * A task that waits for the slow task gains as much time as that does, but its wait also covers the
 * slow task's work. So the cause is the wait that grew by the largest part of itself.
 */
void waits_explain(const struct runs *waits, double added_ns, struct longer_wait *found)
{
	const struct calltree *tree = &waits->names->tree;
	const GPtrArray *functions = waits->names->functions;
	g_autofree struct waiter *waiters = g_new0(struct waiter, functions->len + 1);
	double best = 0;

	*found = (struct longer_wait){ .tree = tree };
	if (net_gain(waits) <= LEAST_EXPLAINED * added_ns)
		return;
	for (uint32_t node = 1; node < tree->nodes->len; node++)
		add_path(waiters, waits, node);
	for (guint i = 0; i < functions->len; i++) {
		const struct profile_function *function = functions->pdata[i];
		const struct waiter *waiter = &waiters[function->id];
		double gain = waiter->ns[SIDE_NEW] - waiter->ns[SIDE_BASE], part;

		if (gain <= LEAST_EXPLAINED * added_ns)
			continue;
		part = gain / waiter->ns[SIDE_NEW] / (waits_for_child(tree, waiter->path) ? 2 : 1);
		if (part < best || (part <= best && gain <= found->added_ns))
			continue;
		best = part;
		*found = (struct longer_wait){ function, tree, waiter->path, waiter->ns[SIDE_BASE],
					       gain };
	}
}
