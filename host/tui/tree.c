/* The pages of a function's callers and callees, as trees that fold. */
#include <inttypes.h>

#include "base/text.h"
#include "host/profile/estimate.h"
#include "host/tui/page.h"

/* A branch with less of the function's weight than this starts out folded. */
#define UNFOLDED_PERCENT 10

struct walk {
	struct page *page;
	const struct page_request *request;
	const struct calltree *tree;
	GString *indent;
};

static bool has_key(const struct profile_function *function, const void *key)
{
	return strcmp(function->key, key) == 0;
}

/* Returns whether its children are to follow. @path tells the node from all others. */
static bool add_node(const struct walk *walk, const struct call_node *node, uint64_t path,
		     bool forks)
{
	uint64_t whole = picture_chosen(walk->request->picture)->profile->all.weight;
	uint64_t root = calltree_node(walk->tree, 0)->total.weight;
	double percent = text_percent(node->total.weight, root);
	char *key = g_strdup_printf("%" PRIx64, path);
	bool open = (!forks || percent >= UNFOLDED_PERCENT) !=
		    (bool)g_hash_table_contains(walk->request->toggled, key);
	g_autoptr(GString) text = g_string_new(NULL);
	struct page_line *line;
	char sign = ' ';

	if (node->first_child && (!open || forks))
		sign = open ? '-' : '+';
	text_append_share(text, 8, node->total.weight, whole);
	text_append_share(text, 8, node->total.weight, root);
	g_string_append_printf(text, "  %s%c ", walk->indent->str, sign);
	line = page_add_function(walk->page, text, node->function);
	line->key = key;
	line->percent = text_percent(node->total.weight, whole);
	return open;
}

/* Only a fork indents, so that deep kernel stacks stay on the screen. */
static void add_children(const struct walk *walk, uint32_t parent, uint64_t parent_path)
{
	uint32_t first = calltree_node(walk->tree, parent)->first_child;
	bool forks = first && calltree_node(walk->tree, first)->next_sibling;
	size_t indent = walk->indent->len;

	for (uint32_t index = first; index;
	     index = calltree_node(walk->tree, index)->next_sibling) {
		const struct call_node *node = calltree_node(walk->tree, index);
		uint64_t path = parent_path * 0x100000001b3 + g_str_hash(node->function->key);

		if (!add_node(walk, node, path, forks))
			continue;
		g_string_append(walk->indent, !forks ? "" : node->next_sibling ? "│ " : "  ");
		add_children(walk, index, path);
		g_string_truncate(walk->indent, indent);
	}
}

static void make_page(struct page *page, const struct page_request *request, const char *relation,
		      typeof(calltree_invert) *build)
{
	const struct profile *profile = picture_chosen(request->picture)->profile;
	char mark = estimate_mark(profile, ESTIMATE_STACKS);
	g_autoptr(GString) indent = g_string_new(NULL);
	struct calltree tree;

	build(&profile->tree, has_key, request->target, &tree);
	g_string_printf(page->title, " %cof all  %cof it    %s of %s", mark, mark, relation,
			request->name);
	add_children(&(struct walk){ page, request, &tree, indent }, 0, 0);
	if (!page->lines->len)
		page_add(page, "  No sample in view has this function on its stack.");
	calltree_clear(&tree);
}

void tree_callers_page(struct page *page, const struct page_request *request)
{
	make_page(page, request, "callers", calltree_invert);
}

void tree_callees_page(struct page *page, const struct page_request *request)
{
	make_page(page, request, "callees", calltree_descend);
}
