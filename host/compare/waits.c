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

/* A shell and our init wait for the command in these calls, however it spends its time. */
static const char *const child_calls[] = { "kernel_wait4", "__x64_sys_rt_sigsuspend",
					   "__x64_sys_ppoll", NULL };
static const char *const child_waits[] = { "do_wait", "*sigsuspend", "do_sys_poll", "do_poll",
					   NULL };

/* Where a task that could run on is made to wait. */
static const char *const preemptions[] = { "*cond_resched*", "preempt_schedule*", "irqentry_exit*",
					   "*exit_to_user_mode*", NULL };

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

static bool is_preemption(const struct calltree *tree, uint32_t index)
{
	for (; index; index = calltree_node(tree, index)->parent) {
		const char *name = calltree_node(tree, index)->function->name;

		if (text_matches_any(preemptions, name))
			return true;
		if (!text_matches_any(primitives, name))
			break;
	}
	return false;
}

static bool waits_for_child(const struct calltree *tree, uint32_t index)
{
	if (!text_matches_any(child_waits, waiter_of(tree, index)->name))
		return false;
	for (; index; index = calltree_node(tree, index)->parent)
		if (text_matches_any(child_calls, calltree_node(tree, index)->function->name))
			return true;
	return false;
}

/* Where a task is preempted moves with the tick, so all preemptions are one wait: @preempted. */
static void add_path(struct waiter *waiters, struct waiter *preempted, const struct runs *waits,
		     uint32_t node)
{
	const struct calltree *tree = &waits->names->tree;
	double base = runs_path_cost(waits, SIDE_BASE, node),
	       new = runs_path_cost(waits, SIDE_NEW, node);
	struct waiter *waiter;

	if (base + new <= 0 || waits_for_child(tree, node))
		return;
	waiter = is_preemption(tree, node) ? preempted : &waiters[waiter_of(tree, node)->id];
	waiter->ns[SIDE_BASE] += base;
	waiter->ns[SIDE_NEW] += new;
	if (new - base > waiter->path_gain) {
		waiter->path_gain = new - base;
		waiter->path = node;
	}
}

/*
 * A task that waits for the slow task gains as much time as that does, but its wait also covers the
 * slow task's work. So the cause is the wait that grew by the largest part of itself.
 */
void waits_explain(const struct runs *waits, double added_ns, struct longer_wait *found)
{
	const struct calltree *tree = &waits->names->tree;
	const guint count = waits->names->functions->len + 2;
	g_autofree struct waiter *waiters = g_new0(struct waiter, count);
	double best = 0;

	*found = (struct longer_wait){ .tree = tree };
	for (uint32_t node = 1; node < tree->nodes->len; node++)
		add_path(waiters, &waiters[count - 1], waits, node);
	for (const struct waiter *waiter = waiters; waiter < waiters + count; waiter++) {
		double gain = waiter->ns[SIDE_NEW] - waiter->ns[SIDE_BASE], part;

		if (gain <= LEAST_EXPLAINED * added_ns)
			continue;
		part = gain / waiter->ns[SIDE_NEW];
		if (part < best || (part <= best && gain <= found->added_ns))
			continue;
		best = part;
		*found = (struct longer_wait){ waiter_of(tree, waiter->path), tree, waiter->path,
					       waiter->ns[SIDE_BASE], gain };
	}
}
