#include "symbols/debug_cache.h"

#include <dwarf.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "symbols/elf_symbols.h"
#include "symbols/file.h"
#include "symbols/program_file.h"
#include "symbols/source_text.h"

#define MAX_COPIES 1024
#define MAX_CACHE_SIZE (4 * GIB)
#define MAX_COPY_SIZE (2 * GIB) /* once it is unpacked */
#define MIN_FREE_SPACE GIB	/* is left for the recording */
#define BLOCK_SIZE (256 * KIB)

char *debug_cache_path(const struct code *code, const char *part)
{
	bool has_id = code->build_id && *code->build_id;
	g_autofree char *key = NULL, *folder = NULL;

	if (!has_id && !(code->path && code->file_version))
		return NULL;
	key = has_id ? g_strdup(code->build_id) : g_strconcat(code->file_version, code->path, NULL);
	folder = cache_path("debug", (struct bytes){ (const uint8_t *)key, strlen(key) });
	return g_build_filename(folder, part, NULL);
}

char *debug_cache_find(const struct code *code)
{
	g_autofree char *folder = debug_cache_path(code, NULL);
	g_autofree char *path = debug_cache_path(code, DEBUG_CACHE_FILE);
	OWNED(elf_file) file = elf_symbols_open(path);

	if (!file || !elf_file_section(file, ".debug_info").bytes.size ||
	    (*code->build_id && !program_file_has_build_id(file, code->build_id)))
		return NULL;
	utimensat(AT_FDCWD, folder, NULL, 0);
	return g_steal_pointer(&path);
}

/* Code, relocations and the places of variables are half of a vmlinux, and lines need none. */
static bool is_needed(const struct elf_file *file, const struct elf_section *section)
{
	if (file->header.e_type == ET_REL)
		return true;
	return section->header.sh_type != SHT_RELA &&
	       !(section->header.sh_type == SHT_PROGBITS &&
		 (section->header.sh_flags & SHF_ALLOC)) &&
	       !g_str_has_prefix(section->name, ".debug_loc") &&
	       strcmp(section->name, ".debug_frame") != 0;
}

static bool copy_range(int from, int to, uint64_t offset, uint64_t size)
{
	g_autofree uint8_t *block = g_malloc(BLOCK_SIZE);

	for (uint64_t end = offset + size; offset < end; offset += BLOCK_SIZE) {
		size_t part = MIN(end - offset, BLOCK_SIZE);

		if (pread(from, block, part, (off_t)offset) != (ssize_t)part ||
		    pwrite(to, block, part, (off_t)offset) != (ssize_t)part)
			return false;
	}
	return true;
}

static uint64_t unpacked_size(int fd, const struct elf_file *file,
			      const struct elf_section *section)
{
	uint8_t header[sizeof(Elf64_Chdr)] = { 0 };
	struct bytes bytes = { header, sizeof(header) };

	if (g_str_has_prefix(section->name, ".zdebug"))
		return section->bytes.size * 16;
	if (!(section->header.sh_flags & SHF_COMPRESSED) ||
	    pread(fd, header, sizeof(header), (off_t)section->header.sh_offset) < 0)
		return section->bytes.size;
	return MAX(section->bytes.size,
		   elf_file_is_32bit(file) ? bytes_uint(bytes, offsetof(Elf32_Chdr, ch_size), 4) :
					     bytes_uint(bytes, offsetof(Elf64_Chdr, ch_size), 8));
}

static bool has_room(int fd, uint64_t size)
{
	struct statvfs space;

	return fstatvfs(fd, &space) == 0 && space.f_bavail * space.f_frsize > size + MIN_FREE_SPACE;
}

/* The copy has holes for what is left out. It keeps the time, which dates its sources. */
static bool copy_file(const char *path, const char *target, uint64_t *budget)
{
	OWNED(elf_file) file = program_file_open(path);
	OWNED_FD from = file ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
	OWNED_FD to = file ? open(target, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
	const GElf_Ehdr *header = file ? &file->header : NULL;
	struct stat status;

	if (!header || from < 0 || to < 0 || fstat(from, &status) < 0)
		return false;
	for (struct elf_section section = { 0 }; elf_file_next_section(file, &section);) {
		uint64_t size = is_needed(file, &section) ? unpacked_size(from, file, &section) : 0;

		if (size > *budget ||
		    (size && !(has_room(to, size) &&
			       copy_range(from, to, section.header.sh_offset, section.bytes.size))))
			return false;
		*budget -= size;
	}
	return copy_range(from, to, 0, sizeof(*header)) &&
	       copy_range(from, to, header->e_phoff, header->e_phnum * sizeof(GElf_Phdr)) &&
	       copy_range(from, to, header->e_shoff,
			  (uint64_t)header->e_shnum * header->e_shentsize) &&
	       ftruncate(to, status.st_size) == 0 &&
	       futimens(to, (struct timespec[]){ status.st_atim, status.st_mtim }) == 0;
}

/* libdw first looks for a .dwo file beside the debug file, and checks that it is the unit's. */
static void copy_split_unit(Dwarf_Die *unit, const char *folder, uint64_t *budget)
{
	const char *name =
		unit_string(unit, DW_AT_dwo_name) ?: unit_string(unit, DW_AT_GNU_dwo_name);
	g_autofree char *path = NULL, *target = NULL, *parent = NULL;

	if (!name || g_path_is_absolute(name) || strstr(name, "../") ||
	    !g_str_has_suffix(name, ".dwo"))
		return;
	path = g_build_filename(unit_string(unit, DW_AT_comp_dir) ?: ".", name, NULL);
	target = g_build_filename(folder, name, NULL);
	parent = g_path_get_dirname(target);
	if (g_file_test(path, G_FILE_TEST_IS_REGULAR) && g_mkdir_with_parents(parent, 0700) == 0)
		copy_file(path, target, budget);
}

/* The DWARF is read from the copy, which nobody truncates meanwhile. */
static bool fill(const struct code *code, const char *path, const char *folder)
{
	g_autofree char *copy = g_build_filename(folder, DEBUG_CACHE_FILE, NULL);
	g_autofree char *archive = g_build_filename(folder, DEBUG_CACHE_SOURCES, NULL);
	uint64_t budget = MAX_COPY_SIZE;
	OWNED(units) units = copy_file(path, copy, &budget) ? units_open(copy) : NULL;
	OWNED(source_texts) texts = NULL;
	OWNED_FD fd = units ? open(archive, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;

	if (fd < 0)
		return false;
	for (Dwarf_Die unit = { 0 }; units_next(units, &unit);)
		copy_split_unit(&unit, folder, &budget);
	texts = source_texts_new(units, path,
				 code->kind == CODE_USER ? ORIGIN_BUILD : ORIGIN_KBUILD, NULL);
	return source_texts_archive(texts, fd);
}

/* A hard link would be quicker, but cp and some linkers rewrite a file in place. */
void debug_cache_store(const struct code *code, const char *path)
{
	g_autofree char *folder = debug_cache_path(code, NULL);
	g_autofree char *partial = g_strdup_printf("%s.%d", folder, gettid());
	g_autofree char *before = file_stamp(path), *after = NULL;
	g_autofree char *meanwhile = NULL;

	if (g_mkdir_with_parents(partial, 0700) < 0)
		return;
	if (fill(code, path, partial) && strcmp(before, after = file_stamp(path)) == 0 &&
	    !(meanwhile = debug_cache_find(code))) {
		file_remove_tree(folder);
		rename(partial, folder);
	}
	file_remove_tree(partial);
	cache_trim_to_size(folder, MAX_COPIES, MAX_CACHE_SIZE);
}
