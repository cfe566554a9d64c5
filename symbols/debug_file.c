#include "symbols/debug_file.h"

#include <dlfcn.h>

#include "symbols/elf_symbols.h"
#include "symbols/locate.h"
#include "symbols/module_tree.h"
#include "symbols/package.h"

#define DEBUG_ROOT "/usr/lib/debug"

static bool is_hexadecimal(const char *text)
{
	return text && strlen(text) > 2 && !text[strspn(text, "0123456789abcdef")];
}

static char *by_build_id(const char *root, const char *build_id)
{
	return g_strdup_printf("%s/.build-id/%.2s/%s.debug", root, build_id, build_id + 2);
}

char *debug_file_installed(const char *build_id)
{
	g_autofree char *path = is_hexadecimal(build_id) ? by_build_id(DEBUG_ROOT, build_id) : NULL;

	return path && g_file_test(path, G_FILE_TEST_IS_REGULAR) ? g_steal_pointer(&path) : NULL;
}

/* Takes @path over, and returns it if it is the debug file of @code. */
static char *accept(const struct code *code, char *path)
{
	OWNED(elf_file) elf = elf_symbols_open(path);
	g_autofree char *build_id = elf ? elf_build_id_string(elf_file_build_id(elf)) : NULL;

	if (elf && strcmp(build_id, code->build_id) == 0 &&
	    elf_file_section(elf, ".debug_info").bytes.size)
		return path;
	g_free(path);
	return NULL;
}

static char *module_in(const char *place, const struct code *code, const char *release)
{
	g_autofree char *pattern = g_strdup_printf("*/%s.ko", code->name);
	OWNED(module_tree) tree = module_tree_new(release);

	if (package_is_deb(place))
		return package_extract(place, g_strdelimit(pattern, "_", '?'), NULL);
	module_tree_add(tree, place);
	return g_strdup(module_tree_path(tree, code->name));
}

static char *search_place(const char *place, const struct code *code, const char *release)
{
	char *found =
		accept(code, g_strdup(place)) ?: accept(code, by_build_id(place, code->build_id));

	if (found)
		return found;
	if (code->kind == CODE_KERNEL)
		return accept(code, locate_vmlinux(place, NULL));
	if (code->kind == CODE_MODULE)
		return accept(code, module_in(place, code, release));
	return accept(code, g_build_filename(place, code->name, NULL));
}

/* Loaded on demand: it brings curl and TLS, which would slow every start. */
static char *ask_debuginfod(const char *build_id)
{
	void *library = g_getenv("DEBUGINFOD_URLS") ?
				dlopen("libdebuginfod.so.1", RTLD_NOW | RTLD_NODELETE) :
				NULL;
	void *(*begin)(void), (*end)(void *), *client;
	int (*find)(void *, const char *, int, char **);
	char *path = NULL;

	if (!library)
		return NULL;
	begin = dlsym(library, "debuginfod_begin");
	find = dlsym(library, "debuginfod_find_debuginfo");
	end = dlsym(library, "debuginfod_end");
	client = begin && find && end ? begin() : NULL;
	if (client) {
		int fd = find(client, build_id, 0, &path);

		fd_close(&fd);
		end(client);
	}
	dlclose(library);
	return path;
}

static char *search_system(const struct code *code, const char *release)
{
	g_autofree char *modules = g_build_filename(DEBUG_ROOT "/lib/modules", release, NULL);
	char *found = accept(code, debug_file_installed(code->build_id));

	if (!found && code->kind == CODE_KERNEL)
		found = accept(code, g_strconcat(DEBUG_ROOT "/boot/vmlinux-", release, NULL));
	if (!found && code->kind != CODE_USER)
		found = search_place(modules, code, release);
	return found ?: accept(code, ask_debuginfod(code->build_id));
}

char *debug_file_find(const struct code *code, const struct debug_search *search)
{
	char *found;

	if (!is_hexadecimal(code->build_id))
		return NULL;
	found = accept(code, g_strdup(code->path));
	for (char *const *place = search->places; !found && place && *place; place++)
		found = search_place(*place, code, search->release);
	return found ?: search_system(code, search->release);
}
