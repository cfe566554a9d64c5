#include "symbols/debug/debug_file.h"

#include <dlfcn.h>
#include <zlib.h>

#include "base/decompress.h"
#include "base/file.h"
#include "symbols/debug/debug_cache.h"
#include "symbols/debug/program_file.h"
#include "symbols/image/locate.h"
#include "symbols/image/module_tree.h"
#include "symbols/image/package.h"

#define MAX_MINI_DEBUG_SIZE (64 * MIB)

/* Without a build id the whole file has to be read, for its checksum. */
#define MAX_SUMMED_SIZE (512 * MIB)

static bool is_hexadecimal(const char *text)
{
	return text && strlen(text) > 2 && !text[strspn(text, "0123456789abcdef")];
}

/* Where a distribution's debug package would put it below @root. NULL without a build id. */
static char *path_by_build_id(const char *root, const char *build_id)
{
	if (!is_hexadecimal(build_id))
		return NULL;
	return g_strdup_printf("%s/.build-id/%.2s/%s.debug", root, build_id, build_id + 2);
}

static bool is_build_of(const struct code *code, const struct elf_file *file, const char *path)
{
	g_autofree char *version = file && code->file_version ? file_version(path) : NULL;

	return version ? strcmp(version, code->file_version) == 0 :
			 program_file_has_build_id(file, code->build_id);
}

/* Takes @path over, and returns it if it is of the build of @code, and has @section. */
static char *accept_with(const char *section, const struct code *code, char *path)
{
	OWNED(elf_file) elf = program_file_open(path);

	if (is_build_of(code, elf, path) && elf_file_section(elf, section).bytes.size)
		return path;
	g_free(path);
	return NULL;
}

char *debug_file_accept(const struct code *code, char *path)
{
	return accept_with(".debug_info", code, path);
}

static char *module_in(const char *place, const struct code *code, const char *release)
{
	g_autofree char *pattern = g_strdup_printf("*/%s.ko", code->name);
	OWNED(module_tree) tree = module_tree_new(release);

	if (package_recognize(place))
		return package_extract(place, g_strdelimit(pattern, "_", '?'), NULL);
	module_tree_add(tree, place);
	return g_strdup(module_tree_path(tree, code->name));
}

static char *search_place(const char *place, const struct code *code, const char *release)
{
	char *found = debug_file_accept(code, g_strdup(place)) ?:
			      debug_file_accept(code, path_by_build_id(place, code->build_id));

	if (found)
		return found;
	if (code->kind == CODE_KERNEL)
		return debug_file_accept(code, locate_vmlinux(place, NULL));
	return debug_file_accept(code, module_in(place, code, release));
}

/* Loaded on demand: it brings curl and TLS, which would slow every start. */
static char *ask_debuginfod(const char *build_id)
{
	void *library = g_getenv("DEBUGINFOD_URLS") && is_hexadecimal(build_id) ?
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

/* The name in .gnu_debuglink, or NULL. */
static const char *read_link(const struct elf_file *file, uint32_t *checksum)
{
	struct cursor link = { .bytes = elf_file_section(file, ".gnu_debuglink").bytes };
	const char *name = cursor_string(&link);

	*checksum = (uint32_t)bytes_uint(link.bytes, align_up(link.position, 4), 4);
	return *name && !strchr(name, '/') ? name : NULL;
}

static void add_by_build_id(GPtrArray *paths, const char *root, const char *build_id)
{
	char *path = path_by_build_id(root, build_id);

	if (!path)
		return;
	g_ptr_array_add(paths, path);
	g_ptr_array_add(paths, g_strndup(path, strlen(path) - strlen(".debug")));
}

static void add_place(GPtrArray *paths, const char *place, const struct debug_program *program,
		      const char *link)
{
	/* The guest chooses its path, which must not lead out of @place. */
	g_autofree char *guest_path = g_canonicalize_filename(program->guest_path, "/");
	g_autofree char *name = g_path_get_basename(guest_path);
	g_autofree char *unpacked = g_build_filename(place, DEBUG_ROOT, NULL);

	g_ptr_array_add(paths, g_strdup(place));
	add_by_build_id(paths, place, program->build_id);
	add_by_build_id(paths, unpacked, program->build_id);
	g_ptr_array_add(paths, g_build_filename(place, guest_path, NULL));
	g_ptr_array_add(paths, g_build_filename(place, name, NULL));
	g_ptr_array_add(paths, g_strconcat(place, "/", name, ".debug", NULL));
	if (link)
		g_ptr_array_add(paths, g_build_filename(place, link, NULL));
}

/* The paths where the program or its debug data may be. The caller has to check the build id. */
static GPtrArray *program_paths(const struct debug_program *program)
{
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
	uint32_t checksum;
	const char *link = read_link(program->file, &checksum);

	for (char *const *place = program->places; place && *place; place++)
		add_place(paths, *place, program, link);
	add_by_build_id(paths, DEBUG_ROOT, program->build_id);
	if (link && program->host_path) {
		g_autofree char *real = realpath(program->host_path, NULL);
		g_autofree char *folder = g_path_get_dirname(real ?: program->host_path);

		g_ptr_array_add(paths, g_build_filename(folder, link, NULL));
		g_ptr_array_add(paths, g_build_filename(folder, ".debug", link, NULL));
		g_ptr_array_add(paths, g_build_filename(DEBUG_ROOT, folder, link, NULL));
	}
	return paths;
}

struct elf_file *debug_file_with_code(const struct debug_program *program, char **path)
{
	g_autoptr(GPtrArray) paths = program_paths(program);

	for (guint i = 0; i < paths->len; i++) {
		OWNED(elf_file) file = program_file_open(paths->pdata[i]);

		/* A debug file has only the headers of its code. */
		if (program_file_has_build_id(file, program->build_id) &&
		    elf_file_section(file, ".text").header.sh_type != SHT_NOBITS) {
			*path = g_canonicalize_filename(paths->pdata[i], NULL);
			return g_steal_pointer(&file);
		}
	}
	return NULL;
}

/* Fedora and its like keep the names of local functions in the program, compressed. */
static struct elf_file *open_mini_debug(const struct elf_file *file)
{
	struct bytes packed = elf_file_section(file, ".gnu_debugdata").bytes;
	g_autoptr(GBytes) contents =
		packed.size ? decompress(packed, MAX_MINI_DEBUG_SIZE, NULL) : NULL;

	return contents ? elf_file_open_program(contents) : NULL;
}

/* By the program's build id, or without one by the checksum that its .gnu_debuglink gives. */
static bool is_of_program(const struct debug_program *program, const struct elf_file *file,
			  const char *path)
{
	g_autoptr(GBytes) contents = NULL;
	uint32_t checksum;

	if (program->build_id && *program->build_id)
		return program_file_has_build_id(file, program->build_id);
	contents =
		read_link(program->file, &checksum) ? file_read(path, MAX_SUMMED_SIZE, NULL) : NULL;
	return contents && crc32_z(0, bytes_of(contents).data, bytes_of(contents).size) == checksum;
}

struct elf_file *debug_file_with_symbols(const struct debug_program *program)
{
	g_autoptr(GPtrArray) paths = program_paths(program);

	for (guint i = 0; i < paths->len; i++) {
		OWNED(elf_file) file = program_file_open(paths->pdata[i]);

		if (elf_file_section(file, ".symtab").bytes.size &&
		    is_of_program(program, file, paths->pdata[i]))
			return g_steal_pointer(&file);
	}
	return open_mini_debug(program->file);
}

/* A kernel's package takes minutes to search, and has no programs. */
static char *program_in_package(const char *place, const struct code *code)
{
	g_autofree char *name = g_path_get_basename(place);
	g_autofree char *pattern = path_by_build_id("*", code->build_id);

	if (!pattern || g_str_has_prefix(name, "linux-image-") ||
	    g_str_has_prefix(name, "kernel-") || !package_recognize(place))
		return NULL;
	return package_extract(place, pattern, NULL);
}

/* A stripped program without a build id still has the checksum of its debug file. */
static char *accept_linked(const char *section, const struct debug_program *program,
			   const char *path)
{
	OWNED(elf_file) file =
		program->file && !*program->build_id ? program_file_open(path) : NULL;

	return elf_file_section(file, section).bytes.size && is_of_program(program, file, path) ?
		       g_strdup(path) :
		       NULL;
}

static char *search_program(const char *section, const struct code *code,
			    const struct debug_search *search)
{
	OWNED(elf_file) file = program_file_open(code->path);
	const struct debug_program program = { code->build_id, code->name, code->path,
					       is_build_of(code, file, code->path) ? file : NULL,
					       search->places };
	g_autoptr(GPtrArray) paths = program_paths(&program);
	char *found = NULL;

	if (elf_file_section(program.file, section).bytes.size)
		return g_strdup(code->path);
	for (guint i = 0; !found && i < paths->len; i++)
		found = accept_with(section, code, g_strdup(paths->pdata[i])) ?:
				accept_linked(section, &program, paths->pdata[i]);
	for (char *const *place = search->places; !found && !search->quick && place && *place;
	     place++)
		found = accept_with(section, code, program_in_package(*place, code));
	return found;
}

char *debug_file_find_symbols(const struct code *code, const struct debug_search *search)
{
	if (!is_hexadecimal(code->build_id))
		return NULL;
	return search_program(".symtab", code, search) ?:
		       accept_with(".symtab", code, ask_debuginfod(code->build_id));
}

static char *search_kernel(const struct code *code, const struct debug_search *search)
{
	g_autofree char *modules =
		g_build_filename(DEBUG_ROOT "/lib/modules", search->release, NULL);
	char *found = debug_file_accept(code, g_strdup(code->path));

	for (char *const *place = search->places; !found && place && *place; place++)
		if (!search->quick || !package_recognize(*place))
			found = search_place(*place, code, search->release);
	if (!found)
		found = debug_file_accept(code, path_by_build_id(DEBUG_ROOT, code->build_id));
	if (!found && code->kind == CODE_KERNEL)
		found = debug_file_accept(
			code, g_strconcat(DEBUG_ROOT "/boot/vmlinux-", search->release, NULL));
	return found ?: search_place(modules, code, search->release);
}

char *debug_file_find(const struct code *code, const struct debug_search *search)
{
	char *found;

	if (!is_hexadecimal(code->build_id) && !code->file_version)
		return NULL;
	found = code->kind == CODE_USER ? search_program(".debug_info", code, search) :
					  search_kernel(code, search);
	if (found || search->quick)
		return found;
	return debug_cache_find(code) ?: debug_file_accept(code, ask_debuginfod(code->build_id));
}

/* A build may remove or replace its .dwo files, and leave the program. The cache has them still. */
struct units *debug_file_open(const struct code *code, const struct debug_search *search,
			      char **path)
{
	g_autofree char *found = debug_file_find(code, search);
	OWNED(units) units = units_open(found);
	size_t lacking = units ? units_count_lacking(units) : 0;
	g_autofree char *copy = lacking ? debug_cache_find(code) : NULL;
	OWNED(units) copied = units_open(copy);
	bool prefers_copy = copied && units_count_lacking(copied) < lacking;

	if (path)
		*path = g_strdup(prefers_copy ? copy : found);
	return prefers_copy ? g_steal_pointer(&copied) : g_steal_pointer(&units);
}
