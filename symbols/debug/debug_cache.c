#include "symbols/debug/debug_cache.h"

#include <dwarf.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/cache.h"
#include "base/error.h"
#include "base/file.h"
#include "symbols/debug/program_file.h"
#include "symbols/debug/source_text.h"
#include "symbols/image/elf_symbols.h"

#define MAX_COPIES 1024
#define MAX_CACHE_SIZE (4 * GIB)
#define MAX_COPY_SIZE (2 * GIB) /* once it is unpacked */
#define MIN_FREE_SPACE GIB	/* is left for the recording */
#define BLOCK_SIZE (256 * KIB)
#define MAX_REFUSAL_SIZE 256

struct copying {
	const char *folder;
	uint64_t budget; /* what is left of MAX_COPY_SIZE */
	const struct cancel *cancel;
};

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

	if (!elf_file_section(file, ".debug_info").bytes.size ||
	    (*code->build_id && !program_file_has_build_id(file, code->build_id)))
		return NULL;
	utimensat(AT_FDCWD, folder, NULL, 0);
	return g_steal_pointer(&path);
}

/* Source lines need no code, relocations or locations of variables, which are half a vmlinux. */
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

static bool copy_range(int from, int to, uint64_t offset, uint64_t size,
		       const struct cancel *cancel)
{
	g_autofree uint8_t *block = g_malloc(BLOCK_SIZE);

	for (uint64_t end = offset + size; offset < end; offset += BLOCK_SIZE) {
		size_t part = MIN(end - offset, BLOCK_SIZE);

		if (cancel_is_asked(cancel) ||
		    pread(from, block, part, (off_t)offset) != (ssize_t)part ||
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

static bool reserve(struct copying *copying, int fd, const struct elf_file *file, GError **error)
{
	uint64_t stored = 0, budget = copying->budget;
	struct statvfs space;

	for (struct elf_section section = { 0 }; elf_file_next_section(file, &section);) {
		uint64_t size = is_needed(file, &section) ? unpacked_size(fd, file, &section) : 0;

		if (size > budget)
			return fail(error, "the data is over the limit of %u GiB",
				    (unsigned)(MAX_COPY_SIZE / GIB));
		budget -= size;
		stored += size ? section.bytes.size : 0;
	}
	if (statvfs(copying->folder, &space) < 0 ||
	    space.f_bavail * space.f_frsize < stored + MIN_FREE_SPACE)
		return fail(error, "the cache's disk would have had under %u GiB free",
			    (unsigned)(MIN_FREE_SPACE / GIB));
	copying->budget = budget;
	return true;
}

/* The copy has holes for what is left out. */
static bool copy_parts(int from, int to, const struct elf_file *file, const struct cancel *cancel)
{
	const GElf_Ehdr *header = &file->header;

	for (struct elf_section section = { 0 }; elf_file_next_section(file, &section);)
		if (is_needed(file, &section) &&
		    !copy_range(from, to, section.header.sh_offset, section.bytes.size, cancel))
			return false;
	return copy_range(from, to, 0, sizeof(*header), cancel) &&
	       copy_range(from, to, header->e_phoff, header->e_phnum * sizeof(GElf_Phdr), cancel) &&
	       copy_range(from, to, header->e_shoff,
			  (uint64_t)header->e_shnum * header->e_shentsize, cancel);
}

/*
 * The copy keeps the file's time, by which a source file is judged to have changed since the build.
 * Only a limit that was reached sets @error.
 */
static bool copy_file(struct copying *copying, const char *path, const char *target, GError **error)
{
	OWNED(elf_file) file = program_file_open(path);
	OWNED_FD from = file_open_regular(path);
	OWNED_FD to = -1;
	struct stat status;

	if (!file || from < 0 || fstat(from, &status) < 0 || !reserve(copying, from, file, error))
		return false;
	to = open(target, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return to >= 0 && copy_parts(from, to, file, copying->cancel) &&
	       ftruncate(to, status.st_size) == 0 &&
	       futimens(to, (struct timespec[]){ status.st_atim, status.st_mtim }) == 0;
}

/* libdw first looks for a .dwo file beside the debug file, and checks that it is the unit's. */
static void copy_split_unit(struct copying *copying, Dwarf_Die *unit)
{
	const char *name = unit_split_name(unit);
	g_autofree char *path = NULL, *target = NULL, *parent = NULL;

	if (!name || g_path_is_absolute(name) || strstr(name, "../") ||
	    !g_str_has_suffix(name, ".dwo"))
		return;
	path = g_build_filename(unit_string(unit, DW_AT_comp_dir) ?: ".", name, NULL);
	target = g_build_filename(copying->folder, name, NULL);
	parent = g_path_get_dirname(target);
	if (g_file_test(path, G_FILE_TEST_IS_REGULAR) && g_mkdir_with_parents(parent, 0700) == 0)
		copy_file(copying, path, target, NULL);
}

/* The DWARF is read from the copy, which nobody truncates meanwhile. */
static bool fill(struct copying *copying, const char *path, GError **error)
{
	g_autofree char *copy = g_build_filename(copying->folder, DEBUG_CACHE_FILE, NULL);
	g_autofree char *archive = g_build_filename(copying->folder, DEBUG_CACHE_SOURCES, NULL);
	OWNED(units) units = copy_file(copying, path, copy, error) ? units_open(copy) : NULL;
	OWNED(source_texts) texts = NULL;
	OWNED_FD fd = units ? open(archive, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;

	if (fd < 0)
		return false;
	for (Dwarf_Die unit = { 0 }; units_next(units, &unit) && !cancel_is_asked(copying->cancel);)
		copy_split_unit(copying, &unit);
	texts = source_texts_new(units, path, ORIGIN_BUILD, NULL);
	return source_texts_archive(texts, fd, copying->cancel);
}

/* A hard link would be quicker, but cp and some linkers rewrite a file in place. */
void debug_cache_store(const struct code *code, const char *path, const struct cancel *cancel)
{
	g_autofree char *folder = debug_cache_path(code, NULL);
	g_autofree char *partial = g_strdup_printf("%s.%d", folder, gettid());
	g_autofree char *before = file_stamp(path), *after = NULL;
	g_autofree char *meanwhile = NULL;
	g_autoptr(GError) error = NULL;
	bool is_whole;

	if (g_mkdir_with_parents(partial, 0700) < 0)
		return;
	is_whole = fill(&(struct copying){ partial, MAX_COPY_SIZE, cancel }, path, &error) &&
		   strcmp(before, after = file_stamp(path)) == 0;
	if (is_whole && !(meanwhile = debug_cache_find(code))) {
		file_remove_tree(folder);
		rename(partial, folder);
	}
	file_remove_tree(partial);
	if (!is_whole) {
		g_autofree char *refusal = debug_cache_path(code, DEBUG_CACHE_REFUSAL);
		const char *cause = error		    ? error->message :
				    cancel_is_asked(cancel) ? "it was interrupted" :
							      "copying failed";

		cache_store(refusal, (struct bytes){ (const uint8_t *)cause, strlen(cause) });
	}
	cache_trim(folder, MAX_COPIES, MAX_CACHE_SIZE);
}

char *debug_cache_refusal(const struct code *code)
{
	g_autofree char *path = debug_cache_path(code, DEBUG_CACHE_REFUSAL);
	g_autoptr(GBytes) cause = path ? cache_load(path) : NULL;

	return cause ? g_strndup((const char *)bytes_of(cause).data,
				 MIN(bytes_of(cause).size, MAX_REFUSAL_SIZE)) :
		       NULL;
}
