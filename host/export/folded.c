/* "root;...;leaf WEIGHT" */
#include <inttypes.h>

#include "host/export/export.h"
#include "symbols/linux/code_user.h"

/* Readers of the format expect them in C++ and in Java. */
static bool keeps_spaces(const struct profile_function *function)
{
	return function->symbol || strcmp(function->module, CODE_JIT_NAME) == 0;
}

static void append_children(GString *out, const struct calltree *tree, uint32_t parent,
			    GString *path)
{
	size_t length = path->len;

	for (uint32_t index = calltree_node(tree, parent)->first_child; index;
	     index = calltree_node(tree, index)->next_sibling) {
		const struct call_node *node = calltree_node(tree, index);

		if (parent)
			g_string_append_c(path, ';');
		/* The format has no way to quote its own separators. */
		for (const char *c = node->function->name; *c; c++) {
			if (*c == ';' || (*c == ' ' && !keeps_spaces(node->function)))
				g_string_append_printf(path, "\\x%02x", (unsigned)*c);
			else
				g_string_append_c(path, *c);
		}
		if (node->self.samples)
			g_string_append_printf(out, "%s %" PRIu64 "\n", path->str,
					       node->self.weight);
		append_children(out, tree, index, path);
		g_string_truncate(path, length);
	}
}

bool export_folded(const struct export_job *job, GError **error)
{
	g_autoptr(GString) path = g_string_new(NULL);

	append_children(job->out, &job->profile->tree, 0, path);
	return true;
}
