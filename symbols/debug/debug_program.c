#include "symbols/debug/debug_program.h"

#include <zlib.h>

#include "base/decompress.h"
#include "base/file.h"
#include "symbols/debug/debug_file.h"
#include "symbols/debug/program_file.h"

#define MAX_MINI_DEBUG_SIZE (64 * MIB)

/* Without a build id the whole file has to be read, for its checksum. */
#define MAX_SUMMED_SIZE (512 * MIB)

/* The name in .gnu_debuglink, or NULL. */
static const char *read_link(const struct elf_file *file, uint32_t *checksum)
{
	struct cursor link = { 0 };
	const char *name;

	if (!file)
		return NULL;
	link.bytes = elf_file_section(file, ".gnu_debuglink").bytes;
	name = cursor_string(&link);
	*checksum = (uint32_t)bytes_uint(link.bytes, align_up(link.position, 4), 4);
	return *name && !strchr(name, '/') ? name : NULL;
}

static void add_linked(GPtrArray *paths, const char *program_path, const char *link)
{
	g_autofree char *folder = g_path_get_dirname(program_path);

	g_ptr_array_add(paths, g_build_filename(folder, link, NULL));
	g_ptr_array_add(paths, g_build_filename(folder, ".debug", link, NULL));
	g_ptr_array_add(paths, g_build_filename(DEBUG_ROOT, folder, link, NULL));
}

static void add_by_build_id(GPtrArray *paths, const char *root, const char *build_id)
{
	char *path = debug_file_by_build_id(root, build_id);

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

GPtrArray *debug_program_paths(const struct debug_program *program)
{
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
	uint32_t checksum;
	const char *link = read_link(program->file, &checksum);

	for (char *const *place = program->places; place && *place; place++)
		add_place(paths, *place, program, link);
	add_by_build_id(paths, DEBUG_ROOT, program->build_id);
	if (link && program->host_path) {
		g_autofree char *real = realpath(program->host_path, NULL);

		add_linked(paths, real ?: program->host_path, link);
	}
	return paths;
}

struct elf_file *debug_program_find_code(const struct debug_program *program, char **path)
{
	g_autoptr(GPtrArray) paths = debug_program_paths(program);

	for (guint i = 0; i < paths->len; i++) {
		OWNED(elf_file) file = program_file_open(paths->pdata[i]);

		if (program_file_has_build_id(file, program->build_id) &&
		    program_file_has_code(file)) {
			*path = g_canonicalize_filename(paths->pdata[i], NULL);
			return g_steal_pointer(&file);
		}
	}
	return NULL;
}

static bool has_linked_checksum(const struct debug_program *program, const char *path)
{
	uint32_t checksum;
	g_autoptr(GBytes) contents =
		read_link(program->file, &checksum) ? file_read(path, MAX_SUMMED_SIZE, NULL) : NULL;

	return contents && crc32_z(0, bytes_of(contents).data, bytes_of(contents).size) == checksum;
}

/* Fedora and its like keep the names of local functions in the program, compressed. */
static struct elf_file *open_mini_debug(const struct elf_file *file)
{
	struct bytes packed = elf_file_section(file, ".gnu_debugdata").bytes;
	g_autoptr(GBytes) contents =
		packed.size ? decompress(packed, MAX_MINI_DEBUG_SIZE, NULL) : NULL;

	return contents ? elf_file_open_program(contents) : NULL;
}

bool debug_program_matches(const struct debug_program *program, const struct elf_file *file,
			   const char *path)
{
	return *program->build_id ? program_file_has_build_id(file, program->build_id) :
				    has_linked_checksum(program, path);
}

struct elf_file *debug_program_find_symbols(const struct debug_program *program)
{
	g_autoptr(GPtrArray) paths = debug_program_paths(program);

	for (guint i = 0; i < paths->len; i++) {
		OWNED(elf_file) file = program_file_open(paths->pdata[i]);

		if (file && elf_file_section(file, ".symtab").bytes.size &&
		    debug_program_matches(program, file, paths->pdata[i]))
			return g_steal_pointer(&file);
	}
	return program->file ? open_mini_debug(program->file) : NULL;
}
