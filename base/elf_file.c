#include "base/elf_file.h"

#include "base/error.h"

#define MAX_SEGMENTS 256

bool elf_file_has_magic(struct bytes file)
{
	return bytes_match(file, 0, ELFMAG, SELFMAG);
}

static bool check_machine(struct bytes file, GError **error)
{
	uint64_t machine = bytes_uint(file, offsetof(Elf64_Ehdr, e_machine), 2);

	if (!elf_file_has_magic(file))
		return fail(error, "it is not an ELF file");
	if (file.size < sizeof(Elf64_Ehdr))
		return fail(error, "it is cut off inside its header\nCopy or build it again.");
	if (machine == EM_AARCH64)
		return fail(error, "it is for arm64\nUse one built for x86-64.");
	if (machine != EM_X86_64 && machine != EM_386)
		return fail(error, "it is for another architecture\nUse one built for x86-64.");
	if (file.data[EI_CLASS] != ELFCLASS64 || file.data[EI_DATA] != ELFDATA2LSB)
		return fail(error, "it is 32-bit\nUse one built for x86-64.");
	return true;
}

static bool read_segments(struct elf_file *file, bool whole)
{
	const GElf_Ehdr *header = &file->header;

	if ((whole && !bytes_has(file->bytes, header->e_shoff,
				 (uint64_t)header->e_shnum * sizeof(GElf_Shdr))) ||
	    header->e_phnum > MAX_SEGMENTS)
		return false;
	for (int i = 0; i < header->e_phnum; i++) {
		GElf_Phdr segment;

		if (!gelf_getphdr(file->elf, i, &segment))
			return false;
		if (segment.p_filesz &&
		    !bytes_has(file->bytes, segment.p_offset, segment.p_filesz)) {
			if (whole)
				return false;
			segment.p_filesz = 0;
		}
		g_array_append_val(file->segments, segment);
	}
	return true;
}

static struct elf_file *open_checked(GBytes *contents, bool whole)
{
	OWNED(elf_file) file = g_new0(struct elf_file, 1);

	file->owner = g_bytes_ref(contents);
	file->bytes = bytes_of(contents);
	file->segments = g_array_new(false, false, sizeof(GElf_Phdr));
	elf_version(EV_CURRENT);
	/* The cast is safe: libelf does not write to an image that has the host's byte order. */
	file->elf = elf_memory((char *)file->bytes.data, file->bytes.size);
	if (!file->elf || !gelf_getehdr(file->elf, &file->header) || !read_segments(file, whole))
		return NULL;
	return g_steal_pointer(&file);
}

struct elf_file *elf_file_open(GBytes *contents, GError **error)
{
	if (!check_machine(bytes_of(contents), error))
		return NULL;
	return open_checked(contents, true) ?:
		       fail_null(error, "it is cut off or damaged\nCopy or build it again.");
}

struct elf_file *elf_file_open_program(GBytes *contents)
{
	struct bytes file = bytes_of(contents);
	uint64_t machine = bytes_uint(file, offsetof(Elf64_Ehdr, e_machine), 2);

	if (!elf_file_has_magic(file) || (machine != EM_X86_64 && machine != EM_386) ||
	    file.data[EI_DATA] != ELFDATA2LSB ||
	    file.data[EI_CLASS] != (machine == EM_386 ? ELFCLASS32 : ELFCLASS64))
		return NULL;
	return open_checked(contents, false);
}

void elf_file_free(struct elf_file *file)
{
	if (!file)
		return;
	elf_end(file->elf);
	g_array_unref(file->segments);
	g_bytes_unref(file->owner);
	g_free(file);
}

bool elf_file_next_section(const struct elf_file *file, struct elf_section *section)
{
	GElf_Shdr *header = &section->header;
	size_t names;

	section->handle = file ? elf_nextscn(file->elf, section->handle) : NULL;
	if (!section->handle || !gelf_getshdr(section->handle, header) ||
	    elf_getshdrstrndx(file->elf, &names) < 0)
		return false;
	section->name = elf_strptr(file->elf, names, header->sh_name) ?: "";
	section->bytes = bytes_slice(file->bytes, header->sh_offset,
				     header->sh_type == SHT_NOBITS ? 0 : header->sh_size);
	return true;
}

struct elf_section elf_file_section(const struct elf_file *file, const char *name)
{
	for (struct elf_section section = { 0 }; elf_file_next_section(file, &section);)
		if (strcmp(section.name, name) == 0)
			return section;
	return (struct elf_section){ 0 };
}

struct bytes elf_file_at(const struct elf_file *file, uint64_t address)
{
	for (guint i = 0; i < file->segments->len; i++) {
		const GElf_Phdr *segment = elf_file_segment(file, i);
		uint64_t offset = address - segment->p_vaddr;

		if (segment->p_type == PT_LOAD && offset < segment->p_filesz)
			return bytes_slice(file->bytes, segment->p_offset + offset,
					   segment->p_filesz - offset);
	}
	return (struct bytes){ 0 };
}

struct bytes elf_find_build_id(struct bytes memory)
{
	static const char type_and_name[] = { NT_GNU_BUILD_ID, 0, 0, 0, 'G', 'N', 'U', 0 };

	for (size_t note = 0; bytes_has(memory, note, 16); note += 4) {
		uint64_t size = bytes_uint(memory, note + 4, 4);

		if (bytes_uint(memory, note, 4) == 4 && size >= 8 && size <= ELF_MAX_BUILD_ID &&
		    bytes_match(memory, note + 8, type_and_name, sizeof(type_and_name)))
			return bytes_slice(memory, note + 16, size);
	}
	return (struct bytes){ 0 };
}

struct bytes elf_file_build_id(const struct elf_file *file)
{
	struct bytes id = { 0 };

	for (struct elf_section section = { 0 }; !id.size && elf_file_next_section(file, &section);)
		if (section.header.sh_type == SHT_NOTE)
			id = elf_find_build_id(section.bytes);
	for (guint i = 0; !id.size && i < file->segments->len; i++) {
		const GElf_Phdr *segment = elf_file_segment(file, i);

		if (segment->p_type == PT_NOTE)
			id = elf_find_build_id(
				bytes_slice(file->bytes, segment->p_offset, segment->p_filesz));
	}
	return id;
}

char *elf_build_id_string(struct bytes id)
{
	GString *text = g_string_new(NULL);

	for (size_t i = 0; i < id.size; i++)
		g_string_append_printf(text, "%02x", id.data[i]);
	return g_string_free(text, false);
}
