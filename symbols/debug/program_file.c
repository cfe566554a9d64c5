#include "symbols/debug/program_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/file.h"
#include "symbols/debug/go.h"

#define MAX_FILE_SIZE (64 * GIB)
#define MAX_READ (512 * MIB)

/* The headers of the segments, and the notes, are at the start. */
#define HEAD_SIZE (64 * KIB)

struct sparse {
	int fd;
	uint8_t *data;
	size_t size;
	uint64_t budget;
};

static void sparse_free(void *pointer)
{
	struct sparse *sparse = pointer;

	munmap(sparse->data, sparse->size);
	g_free(sparse);
}

static bool fill(struct sparse *sparse, uint64_t offset, uint64_t size)
{
	if (offset >= sparse->size)
		return true;
	size = MIN(size, sparse->size - offset);
	if (size > sparse->budget)
		return false;
	sparse->budget -= size;
	return pread(sparse->fd, sparse->data + offset, size, (off_t)offset) == (ssize_t)size;
}

static bool has_tables(const struct elf_section *section)
{
	unsigned type = section->header.sh_type;

	return type == SHT_SYMTAB || type == SHT_DYNSYM || type == SHT_STRTAB || type == SHT_NOTE;
}

static bool has_wanted_name(const struct elf_section *section)
{
	return !has_tables(section) &&
	       (g_str_has_prefix(section->name, ".eh_frame") ||
		g_str_has_prefix(section->name, ".gnu_debug") || strstr(section->name, ".plt"));
}

static bool fill_sections(struct sparse *sparse, GBytes *contents,
			  bool (*wanted)(const struct elf_section *))
{
	OWNED(elf_file) file = elf_file_open_program(contents);

	for (struct elf_section section = { 0 }; elf_file_next_section(file, &section);)
		if (wanted(&section) && !fill(sparse, section.header.sh_offset, section.bytes.size))
			return false;
	return file;
}

static bool fill_go(struct sparse *sparse, GBytes *contents)
{
	OWNED(elf_file) file = elf_file_open_program(contents);
	struct elf_section sections[GO_SECTIONS];

	if (!file || elf_file_section(file, ".symtab").handle || !go_find_sections(file, sections))
		return file;
	for (unsigned i = 0; i < GO_SECTIONS; i++)
		if (!fill(sparse, sections[i].header.sh_offset, sections[i].bytes.size))
			return false;
	return true;
}

/* Reads the headers, the table of sections, and the sections: each says where the next lies. */
static bool fill_all(struct sparse *sparse, GBytes *contents)
{
	OWNED(elf_file) head = fill(sparse, 0, HEAD_SIZE) ? elf_file_open_program(contents) : NULL;

	if (head && !head->header.e_shnum)
		return fill(sparse, 0, sparse->size);
	return head &&
	       fill(sparse, head->header.e_shoff, head->header.e_shnum * sizeof(GElf_Shdr)) &&
	       fill_sections(sparse, contents, has_tables) &&
	       fill_sections(sparse, contents, has_wanted_name) && fill_go(sparse, contents);
}

GBytes *program_file_read(const char *path)
{
	OWNED_FD fd = file_open_regular(path);
	g_autoptr(GBytes) contents = NULL;
	struct sparse *sparse;
	struct stat status;
	void *data;

	if (fd < 0 || fstat(fd, &status) < 0 || (uint64_t)status.st_size > MAX_FILE_SIZE)
		return NULL;
	data = mmap(NULL, (size_t)status.st_size, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (data == MAP_FAILED)
		return NULL;
	sparse = g_new(struct sparse, 1);
	*sparse = (struct sparse){ fd, data, (size_t)status.st_size, MAX_READ };
	contents = g_bytes_new_with_free_func(data, sparse->size, sparse_free, sparse);
	return fill_all(sparse, contents) ? g_steal_pointer(&contents) : NULL;
}

struct elf_file *program_file_open(const char *path)
{
	g_autoptr(GBytes) contents = path ? program_file_read(path) : NULL;

	return contents ? elf_file_open_program(contents) : NULL;
}

bool program_file_has_build_id(const struct elf_file *file, const char *build_id)
{
	g_autofree char *found = file ? elf_build_id_string(elf_file_build_id(file)) : NULL;

	return found && *found && strcmp(found, build_id) == 0;
}
