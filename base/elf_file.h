/* x86-64 ELF files through libelf, with every range checked against the file. */
#pragma once

#include <gelf.h>

#include "base/bytes.h"
#include "base/owned.h"

#define ELF_MAX_BUILD_ID 64

struct elf_file {
	Elf *elf;
	GBytes *owner;
	struct bytes bytes;
	GElf_Ehdr header;
	GArray *segments; /* of GElf_Phdr, each of which lies inside the file */
};

struct elf_section {
	GElf_Shdr header;
	const char *name;
	struct bytes bytes; /* empty if it takes no room in the file */
	Elf_Scn *handle;
};

bool elf_file_has_magic(struct bytes file);
struct elf_file *elf_file_open(GBytes *contents, GError **error);

/*
 * The same for user code, which may also be for i386. A debug file and a first page lack what their
 * headers describe, so here a segment that lies outside the file is taken as empty.
 */
struct elf_file *elf_file_open_program(GBytes *contents);

void elf_file_free(struct elf_file *file);
DEFINE_OWNED(elf_file);

static inline const GElf_Phdr *elf_file_segment(const struct elf_file *file, size_t index)
{
	return &g_array_index(file->segments, GElf_Phdr, index);
}

static inline bool elf_file_is_32bit(const struct elf_file *file)
{
	return file->header.e_machine == EM_386;
}

static inline bool elf_segment_is_code(const GElf_Phdr *segment)
{
	return segment->p_type == PT_LOAD && (segment->p_flags & PF_X);
}

/* Steps through the sections. Start with a zeroed @section. A NULL @file has none. */
bool elf_file_next_section(const struct elf_file *file, struct elf_section *section);

/* The section called @name; zeroed if there is none. */
struct elf_section elf_file_section(const struct elf_file *file, const char *name);

/* The bytes from @address to the end of their segment. */
struct bytes elf_file_at(const struct elf_file *file, uint64_t address);

/* Finds the GNU build id among any bytes that hold notes. */
struct bytes elf_find_build_id(struct bytes memory);
struct bytes elf_file_build_id(const struct elf_file *file);

/* In lower-case hexadecimal; the empty string for none. */
char *elf_build_id_string(struct bytes id);
