#include "symbols/debug/debug_keeper.h"

#include "symbols/debug/debug_cache.h"
#include "symbols/debug/debug_file.h"
#include "symbols/debug/program_file.h"
#include "symbols/image/module_tree.h"

struct debug_keeper {
	GThread *thread;
	GAsyncQueue *queue; /* of struct code, and last the keeper itself */
	char **places;
	struct cancel cancel;
	GHashTable *trees; /* a place to its struct module_tree, so that it is walked once */
};

static const char *module_in(struct debug_keeper *keeper, const char *place, const char *name)
{
	struct module_tree *tree = g_hash_table_lookup(keeper->trees, place);

	if (!tree) {
		tree = module_tree_new("");
		module_tree_add(tree, place);
		g_hash_table_insert(keeper->trees, (char *)place, tree);
	}
	return module_tree_path(tree, name);
}

/*
 * A shorter search than debug_file_find(), because with a distribution's kernel it finds nothing in
 * every run. It unpacks no package, and stops at the first file of the right build, whether or not
 * that has debug data.
 */
static char *find_in_places(struct debug_keeper *keeper, const struct code *code)
{
	for (char **place = keeper->places; *place; place++) {
		g_autofree char *path =
			!g_file_test(*place, G_FILE_TEST_IS_DIR) ? g_strdup(*place) :
			code->kind == CODE_KERNEL ? g_build_filename(*place, "vmlinux", NULL) :
						    g_strdup(module_in(keeper, *place, code->name));
		OWNED(elf_file) file = program_file_open(path);

		if (program_file_has_build_id(file, code->build_id))
			return g_steal_pointer(&path);
		if (path && !file && code->kind == CODE_MODULE && strcmp(path, *place) != 0)
			break; /* it is compressed */
	}
	return NULL;
}

static char *find(struct debug_keeper *keeper, const struct code *code)
{
	if (code->kind == CODE_USER)
		return debug_file_find(
			code, &(struct debug_search){ .places = keeper->places, .quick = true });
	return debug_file_accept(code, g_strdup(code->path) ?: find_in_places(keeper, code));
}

static void keep(struct debug_keeper *keeper, const struct code *code)
{
	g_autofree char *folder = debug_cache_path(code, NULL);
	g_autofree char *copy = debug_cache_find(code);
	g_autofree char *path = folder && !copy ? find(keeper, code) : NULL;

	/* No build replaces what a package has installed. */
	if (path && !g_str_has_prefix(path, DEBUG_ROOT "/"))
		debug_cache_store(code, path, &keeper->cancel);
}

static void *run(void *argument)
{
	struct debug_keeper *keeper = argument;

	for (void *code; (code = g_async_queue_pop(keeper->queue)) != keeper; code_unref(code))
		if (!cancel_is_asked(&keeper->cancel))
			keep(keeper, code);
	return NULL;
}

struct debug_keeper *debug_keeper_start(char **places, struct cancel cancel)
{
	struct debug_keeper *keeper = g_new(struct debug_keeper, 1);

	keeper->places = places;
	keeper->cancel = cancel;
	keeper->queue = g_async_queue_new();
	keeper->trees = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)module_tree_free);
	keeper->thread = g_thread_new("keeper", run, keeper);
	return keeper;
}

void debug_keeper_add(struct debug_keeper *keeper, struct code *code)
{
	if (code->kind == CODE_KERNEL || code->kind == CODE_MODULE || code->kind == CODE_USER)
		g_async_queue_push(keeper->queue, code_ref(code));
}

void debug_keeper_finish(struct debug_keeper *keeper)
{
	if (!keeper)
		return;
	g_async_queue_push(keeper->queue, keeper);
	g_thread_join(keeper->thread);
	g_async_queue_unref(keeper->queue);
	g_hash_table_unref(keeper->trees);
	g_strfreev(keeper->places);
	g_free(keeper);
}
