#include "host/profile/calltree.h"

#include "base/sorted.h"
#include "host/profile/profile.h"

void calltree_init(struct calltree *tree)
{
	tree->nodes = g_array_new(false, true, sizeof(struct call_node));
	tree->children = g_hash_table_new(NULL, NULL);
	g_array_set_size(tree->nodes, 1);
}

void calltree_clear(struct calltree *tree)
{
	g_clear_pointer(&tree->nodes, g_array_unref);
	g_clear_pointer(&tree->children, g_hash_table_unref);
}

uint32_t calltree_child(struct calltree *tree, uint32_t parent, struct profile_function *function)
{
	/* GLib hashes only the low half, so the function is mixed into that too, reversibly. */
	void *key = GSIZE_TO_POINTER((uint64_t)function->id << 32 |
				     (parent ^ function->id * 0x9e3779b1U));
	uint32_t index = GPOINTER_TO_UINT(g_hash_table_lookup(tree->children, key));
	struct call_node node = { .function = function, .parent = parent };

	if (index)
		return index;
	index = tree->nodes->len;
	g_array_append_val(tree->nodes, node);
	g_hash_table_insert(tree->children, key, GUINT_TO_POINTER(index));
	return index;
}

static int compare_lightest_first(const void *left, const void *right, void *tree)
{
	const struct call_node *a = calltree_node(tree, *(const uint32_t *)left);
	const struct call_node *b = calltree_node(tree, *(const uint32_t *)right);

	return COMPARE(a->total.weight, b->total.weight) ?:
		       strcmp(b->function->name, a->function->name);
}

void calltree_finish(struct calltree *tree)
{
	uint32_t count = tree->nodes->len;
	g_autofree uint32_t *order = g_new(uint32_t, count);

	for (uint32_t index = count; index-- > 0;) {
		struct call_node *node = calltree_node(tree, index);

		order[index] = index;
		tally_add(&node->total, node->self);
		if (index)
			tally_add(&calltree_node(tree, node->parent)->total, node->total);
	}
	qsort_r(order + 1, count - 1, sizeof(*order), compare_lightest_first, tree);
	for (uint32_t i = 1; i < count; i++) {
		struct call_node *node = calltree_node(tree, order[i]);
		struct call_node *parent = calltree_node(tree, node->parent);

		node->next_sibling = parent->first_child;
		parent->first_child = order[i];
	}
}

bool calltree_is_recursive(const struct calltree *tree, uint32_t index)
{
	const struct call_node *node = calltree_node(tree, index);

	for (index = node->parent; index; index = calltree_node(tree, index)->parent)
		if (calltree_node(tree, index)->function == node->function)
			return true;
	return false;
}

/* As f.part.0 is inside f, whose total has its samples already. */
static bool is_inside_wanted(const struct calltree *tree, uint32_t index, calltree_filter *wanted,
			     const void *context)
{
	while ((index = calltree_node(tree, index)->parent))
		if (wanted(calltree_node(tree, index)->function, context))
			return true;
	return false;
}

void calltree_invert(const struct calltree *tree, calltree_filter *wanted, const void *context,
		     struct calltree *callers)
{
	calltree_init(callers);
	for (uint32_t index = 1; index < tree->nodes->len; index++) {
		const struct call_node *node = calltree_node(tree, index);
		uint32_t inverted = 0;

		if (!wanted(node->function, context) ||
		    is_inside_wanted(tree, index, wanted, context))
			continue;
		for (uint32_t outer = index; outer; outer = calltree_node(tree, outer)->parent)
			inverted = calltree_child(callers, inverted,
						  calltree_node(tree, outer)->function);
		tally_add(&calltree_node(callers, inverted)->self, node->total);
	}
	calltree_finish(callers);
}

void calltree_descend(const struct calltree *tree, calltree_filter *wanted, const void *context,
		      struct calltree *callees)
{
	g_autofree uint32_t *copies = g_new0(uint32_t, tree->nodes->len);

	calltree_init(callees);
	for (uint32_t index = 1; index < tree->nodes->len; index++) {
		const struct call_node *node = calltree_node(tree, index);

		if (!copies[node->parent] && !wanted(node->function, context))
			continue;
		copies[index] = calltree_child(callees, copies[node->parent], node->function);
		tally_add(&calltree_node(callees, copies[index])->self, node->self);
	}
	calltree_finish(callees);
}
