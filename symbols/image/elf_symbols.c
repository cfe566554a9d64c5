#include "symbols/image/elf_symbols.h"

#include "base/error.h"
#include "base/file.h"

bool elf_symbols_start(struct symbol_reader *reader, const struct elf_file *file, unsigned type)
{
	*reader = (struct symbol_reader){ .file = file };
	for (struct elf_section section = { 0 }; elf_file_next_section(file, &section);) {
		if (section.header.sh_type == type) {
			reader->data = elf_getdata(section.handle, NULL);
			reader->names = section.header.sh_link;
			break;
		}
	}
	return reader->data;
}

bool elf_symbols_next(struct symbol_reader *reader)
{
	GElf_Sym *symbol = &reader->symbol;

	while (gelf_getsym(reader->data, reader->next++, symbol)) {
		reader->name = elf_strptr(reader->file->elf, reader->names, symbol->st_name);
		if (reader->name && *reader->name && symbol->st_shndx != SHN_UNDEF &&
		    GELF_ST_TYPE(symbol->st_info) != STT_FILE)
			return true;
	}
	return false;
}

static char section_letter(const struct elf_file *file, size_t index)
{
	GElf_Shdr section;

	if (index == SHN_ABS || !gelf_getshdr(elf_getscn(file->elf, index), &section))
		return 'a';
	if (section.sh_flags & SHF_EXECINSTR)
		return 't';
	if (section.sh_type == SHT_NOBITS)
		return 'b';
	if (!(section.sh_flags & SHF_ALLOC))
		return 'n';
	return section.sh_flags & SHF_WRITE ? 'd' : 'r';
}

static char nm_letter(const struct elf_file *file, const GElf_Sym *symbol)
{
	char letter = section_letter(file, symbol->st_shndx);

	if (GELF_ST_BIND(symbol->st_info) == STB_WEAK)
		return GELF_ST_TYPE(symbol->st_info) == STT_OBJECT ? 'V' : 'W';
	if (GELF_ST_BIND(symbol->st_info) == STB_LOCAL)
		return letter;
	return g_ascii_toupper(letter);
}

struct elf_file *elf_symbols_open(const char *path)
{
	g_autoptr(GBytes) contents = path ? file_map(path, NULL) : NULL;

	return contents ? elf_file_open_program(contents) : NULL;
}

void elf_symbols_add_text(const struct elf_file *file, struct symtab *symtab)
{
	for (struct elf_section section = { 0 }; elf_file_next_section(file, &section);)
		if (section.header.sh_flags & SHF_EXECINSTR)
			symtab_add_text(symtab, section.header.sh_addr,
					section.header.sh_addr + section.header.sh_size);
}

struct symtab *elf_symbols_of_kernel(const struct elf_file *file)
{
	struct symbol_reader reader;
	struct symtab *symtab;

	if (!elf_symbols_start(&reader, file, SHT_SYMTAB))
		return NULL;
	symtab = symtab_new();
	while (elf_symbols_next(&reader)) {
		char letter = nm_letter(file, &reader.symbol);

		/* Sizes are left out so that labels in assembly read as they do in kallsyms. */
		if (letter != 'a' && g_ascii_tolower(letter) != 'n' &&
		    !g_str_has_prefix(reader.name, ".L") &&
		    !symtab_add(symtab, reader.symbol.st_value, 0, letter, reader.name))
			break;
	}
	return symtab;
}

struct elf_file *elf_symbols_open_vmlinux(const char *path, const char *build_id, GError **error)
{
	g_autoptr(GBytes) file = file_map(path, error);
	OWNED(elf_file) elf = file ? elf_file_open(file, error) : NULL;
	g_autofree char *found = elf ? elf_build_id_string(elf_file_build_id(elf)) : NULL;

	if (file && !elf)
		g_prefix_error(error, "cannot use '%s' as the vmlinux: ", path);
	if (!elf || strcmp(found, build_id) == 0)
		return g_steal_pointer(&elf);
	return fail_null(error,
			 "the vmlinux '%s' belongs to another build: its build id is %s, and the "
			 "kernel's is %s\n"
			 "Use the vmlinux that was made with this kernel, or leave --vmlinux out.",
			 path, *found ? found : "missing", *build_id ? build_id : "missing");
}
