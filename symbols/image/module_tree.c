#include "symbols/image/module_tree.h"

#include <fnmatch.h>

#include "base/cache.h"
#include "base/decompress.h"
#include "base/elf_file.h"
#include "base/error.h"
#include "base/file.h"

#define MAX_DEPTH 64
#define MAX_INDEX_SIZE (64 * MIB)

struct module_tree {
	char *release;
	GHashTable *paths; /* by name; NULL until one is needed, as a build tree is slow to walk */
	GPtrArray *directories;
	GString *aliases; /* as modules.alias has them; empty until one is needed */
};

static bool is_module_file(const char *name)
{
	const char *suffix = g_strrstr(name, ".ko");

	return suffix &&
	       g_strv_contains((const char *const[]){ ".ko", ".ko.gz", ".ko.xz", ".ko.zst", NULL },
			       suffix);
}

/* The kernel takes '-' and '_' to be the same. */
static char *normal_name(const char *path)
{
	char *name = g_path_get_basename(path);

	if (is_module_file(name))
		*g_strrstr(name, ".ko") = '\0';
	return g_strdelimit(name, "-", '_');
}

struct module_tree *module_tree_new(const char *release)
{
	struct module_tree *tree = g_new0(struct module_tree, 1);

	tree->release = g_strdup(release);
	tree->aliases = g_string_new(NULL);
	tree->directories = g_ptr_array_new_with_free_func(g_free);
	return tree;
}

void module_tree_free(struct module_tree *tree)
{
	if (!tree)
		return;
	g_free(tree->release);
	g_clear_pointer(&tree->paths, g_hash_table_unref);
	g_ptr_array_unref(tree->directories);
	g_string_free(tree->aliases, true);
	g_free(tree);
}

void module_tree_add(struct module_tree *tree, const char *directory)
{
	g_ptr_array_add(tree->directories, g_strdup(directory));
}

static void index_directory(struct module_tree *tree, const char *directory)
{
	g_autoptr(GPtrArray) paths = file_find(directory, is_module_file);

	/* Backwards, so that updates/ comes before kernel/, as it does for depmod. */
	for (guint i = paths->len; i-- > 0;) {
		g_autofree char *name = normal_name(paths->pdata[i]);

		if (!g_hash_table_contains(tree->paths, name))
			g_hash_table_insert(tree->paths, g_steal_pointer(&name),
					    g_strdup(paths->pdata[i]));
	}
}

const char *module_tree_path(struct module_tree *tree, const char *name)
{
	g_autofree char *normal = normal_name(name);

	if (!tree->paths) {
		tree->paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
		for (guint i = 0; i < tree->directories->len; i++)
			index_directory(tree, tree->directories->pdata[i]);
	}
	return g_hash_table_lookup(tree->paths, normal);
}

static GBytes *module_file_read(const char *path, GError **error)
{
	g_autoptr(GBytes) file = file_map(path, error);
	GBytes *unpacked;

	if (!file || !decompress_format(bytes_of(file)))
		return g_steal_pointer(&file);
	unpacked = decompress(bytes_of(file), MODULE_MAX_SIZE, error);
	if (!unpacked)
		g_prefix_error(error, "cannot read the module '%s': ", path);
	return unpacked;
}

GBytes *module_tree_read(struct module_tree *tree, const char *name, GError **error)
{
	const char *path = module_tree_path(tree, name);

	return path ? module_file_read(path, error) :
		      fail_null(error, "there is no module '%s'", name);
}

/* The "key=value" strings of the module at @path. */
static GPtrArray *read_modinfo(const char *path, GError **error)
{
	g_autoptr(GBytes) contents = module_file_read(path, error);
	OWNED(elf_file) elf = contents ? elf_file_open(contents, error) : NULL;
	struct cursor cursor = { 0 };
	GPtrArray *lines;

	if (!elf) {
		if (contents)
			g_prefix_error(error, "cannot read the module '%s': ", path);
		return NULL;
	}
	lines = g_ptr_array_new_with_free_func(g_free);
	cursor.bytes = elf_file_section(elf, ".modinfo").bytes;
	while (cursor_left(&cursor))
		g_ptr_array_add(lines, g_strdup(cursor_string(&cursor)));
	return lines;
}

static const char *value_of(const char *line, const char *key)
{
	return g_str_has_prefix(line, key) ? line + strlen(key) : NULL;
}

/* Reading every module can take many seconds, so the result is cached. */
static GBytes *index_aliases(const char *directory)
{
	g_autoptr(GPtrArray) paths = file_find(directory, is_module_file);
	g_autoptr(GString) text = g_string_new(NULL);
	g_autofree char *cached = NULL;
	GBytes *index;

	for (guint i = 0; i < paths->len; i++) {
		g_autofree char *stamp = file_stamp(paths->pdata[i]);

		g_string_append(text, stamp);
	}
	cached = cache_path("aliases", (struct bytes){ (const uint8_t *)text->str, text->len });
	index = cache_load(cached);
	if (index)
		return index;
	g_string_truncate(text, 0);
	for (guint i = 0; i < paths->len; i++) {
		g_autoptr(GPtrArray) lines = read_modinfo(paths->pdata[i], NULL);
		g_autofree char *name = normal_name(paths->pdata[i]);

		for (guint j = 0; lines && j < lines->len; j++)
			if (value_of(lines->pdata[j], "alias="))
				g_string_append_printf(text, "alias %s %s\n",
						       value_of(lines->pdata[j], "alias="), name);
	}
	index = g_string_free_to_bytes(g_steal_pointer(&text));
	cache_store(cached, bytes_of(index));
	return index;
}

static GBytes *read_index(const char *directory, const char *name)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);

	return file_read(path, MAX_INDEX_SIZE, NULL);
}

static void append_text(GString *out, GBytes *text)
{
	if (bytes_of(text).size)
		g_string_append_len(out, (const char *)bytes_of(text).data,
				    (gssize)bytes_of(text).size);
	g_string_append_c(out, '\n');
}

static GPtrArray *find_aliased(struct module_tree *tree, const char *alias)
{
	GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
	g_auto(GStrv) lines = NULL;

	if (!tree->aliases->len) {
		for (guint i = 0; i < tree->directories->len; i++) {
			const char *directory = tree->directories->pdata[i];
			g_autoptr(GBytes) index =
				read_index(directory, "modules.alias") ?: index_aliases(directory);

			append_text(tree->aliases, index);
		}
	}
	lines = g_strsplit(tree->aliases->str, "\n", -1);
	for (char **line = lines; *line; line++) {
		char *name = strrchr(*line, ' ');

		if (!name)
			continue;
		*name++ = '\0';
		if (value_of(*line, "alias ") && fnmatch(value_of(*line, "alias "), alias, 0) == 0)
			g_ptr_array_add(names, g_strdup(name));
	}
	return names;
}

static bool is_built_in(const struct module_tree *tree, const char *name)
{
	g_autoptr(GString) list = g_string_new(NULL);
	g_autofree char *normal = normal_name(name);
	g_autofree char *needle = g_strdup_printf("/%s.ko\n", normal);

	for (guint i = 0; i < tree->directories->len; i++) {
		g_autoptr(GBytes) index =
			read_index(tree->directories->pdata[i], "modules.builtin");

		append_text(list, index);
	}
	return strstr(g_strdelimit(list->str, "-", '_'), needle);
}

struct resolution {
	struct module_tree *tree;
	GPtrArray *order;
	GHashTable *visited;
	unsigned depth;
};

static bool resolve(struct resolution *resolution, const char *name, GError **error);

/* @list is "a,b" for depends=, and "pre: a b post: c" for softdep=, whose modules are optional. */
static bool resolve_list(struct resolution *resolution, const char *list, bool soft, GError **error)
{
	g_auto(GStrv) names = g_strsplit_set(list ?: "", ", ", -1);

	for (char **name = names; *name && strcmp(*name, "post:") != 0; name++)
		if (**name && strcmp(*name, "pre:") != 0 &&
		    !resolve(resolution, *name, soft ? NULL : error) && !soft)
			return false;
	return true;
}

static bool check_release(const struct module_tree *tree, const char *path, const char *vermagic,
			  GError **error)
{
	int length = vermagic ? (int)strcspn(vermagic, " ") : 0;

	if (!vermagic ||
	    (g_str_has_prefix(vermagic, tree->release) && (size_t)length == strlen(tree->release)))
		return true;
	return fail(error,
		    "the module '%s' is for Linux %.*s, not %s\nGive this kernel's modules with "
		    "--modules.",
		    path, length, vermagic, tree->release);
}

static bool resolve_module(struct resolution *resolution, const char *path, GError **error)
{
	g_autofree char *name = normal_name(path);
	g_autoptr(GPtrArray) lines = NULL;

	if (g_ptr_array_find_with_equal_func(resolution->order, name, g_str_equal, NULL) ||
	    !g_hash_table_add(resolution->visited, (char *)path))
		return true;
	lines = read_modinfo(path, error);
	for (guint i = 0; lines && i < lines->len; i++) {
		const char *line = lines->pdata[i];

		if (!check_release(resolution->tree, path, value_of(line, "vermagic="), error) ||
		    !resolve_list(resolution, value_of(line, "softdep="), true, error) ||
		    !resolve_list(resolution, value_of(line, "depends="), false, error))
			return false;
	}
	if (lines)
		g_ptr_array_add(resolution->order, g_steal_pointer(&name));
	return lines;
}

static bool resolve(struct resolution *resolution, const char *name, GError **error)
{
	struct resolution deeper = *resolution;
	const char *path = module_tree_path(resolution->tree, name);
	g_autoptr(GPtrArray) aliased = NULL;

	if (++deeper.depth > MAX_DEPTH)
		return fail(error, "the dependencies of '%s' nest too deeply", name);
	if (path)
		return resolve_module(&deeper, path, error);
	if (is_built_in(resolution->tree, name))
		return true;
	aliased = find_aliased(resolution->tree, name);
	for (guint i = 0; i < aliased->len; i++)
		if ((path = module_tree_path(resolution->tree, aliased->pdata[i])) &&
		    !resolve_module(&deeper, path, error))
			return false;
	return path ||
	       fail(error, "no module '%s' was found\nName its folder with --modules.", name);
}

bool module_tree_resolve(struct module_tree *tree, const char *name, GPtrArray *order,
			 GError **error)
{
	g_autoptr(GHashTable) visited = g_hash_table_new(g_str_hash, g_str_equal);

	return resolve(&(struct resolution){ tree, order, visited, 0 }, name, error);
}
