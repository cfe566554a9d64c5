#include "symbols/image/elf_symbols.h"

#include "base/error.h"
#include "base/file.h"
#include "symbols/debug/go.h"
#include "symbols/debug/plt.h"

struct symbol_reader {
	const struct elf_file *file;
	Elf_Data *data;
	size_t names;
	int next;
	GElf_Sym symbol;
	const char *name;
};

static bool reader_open(struct symbol_reader *reader, const struct elf_file *file, unsigned type)
{
	*reader = (struct symbol_reader){ .file = file };
	for (struct elf_section section = { 0 }; file && elf_file_next_section(file, &section);) {
		if (section.header.sh_type == type) {
			reader->data = elf_getdata(section.handle, NULL);
			reader->names = section.header.sh_link;
			break;
		}
	}
	return reader->data;
}

/* Steps to the next symbol that has a name and a definition. */
static bool reader_next(struct symbol_reader *reader)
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

	if (!reader_open(&reader, file, SHT_SYMTAB))
		return NULL;
	symtab = symtab_new();
	while (reader_next(&reader)) {
		char letter = nm_letter(file, &reader.symbol);

		/* Sizes are left out so that labels in assembly read as they do in kallsyms. */
		if (letter != 'a' && g_ascii_tolower(letter) != 'n' &&
		    !g_str_has_prefix(reader.name, ".L") &&
		    !symtab_add(symtab, reader.symbol.st_value, 0, letter, reader.name))
			break;
	}
	return symtab;
}

static GArray *code_segments(const struct elf_file *file)
{
	GArray *segments = g_array_new(false, false, sizeof(GElf_Phdr));

	for (guint i = 0; i < file->segments->len; i++)
		if (elf_segment_is_code(elf_file_segment(file, i)) &&
		    elf_file_segment(file, i)->p_memsz && segments->len < SYMTAB_MAX_RANGES)
			g_array_append_vals(segments, elf_file_segment(file, i), 1);
	return segments;
}

static struct symtab *symtab_of_segments(const GArray *segments)
{
	struct symtab *symtab = symtab_new();

	for (guint i = 0; i < segments->len; i++) {
		const GElf_Phdr *segment = &g_array_index(segments, GElf_Phdr, i);

		symtab_add_text(symtab, segment->p_offset, segment->p_offset + segment->p_memsz);
	}
	return symtab;
}

/* Assembly may give no size. The next symbol ends it then, which only a full table can tell. */
static uint64_t size_of(const struct symbol_reader *reader, bool full_table)
{
	const GElf_Sym *symbol = &reader->symbol;
	GElf_Shdr section;

	if (symbol->st_size || !full_table ||
	    !gelf_getshdr(elf_getscn(reader->file->elf, symbol->st_shndx), &section) ||
	    symbol->st_value - section.sh_addr >= section.sh_size)
		return symbol->st_size;
	return section.sh_addr + section.sh_size - symbol->st_value;
}

static bool find_offset(const GArray *segments, uint64_t address, uint64_t *file_offset)
{
	for (guint i = 0; i < segments->len; i++) {
		const GElf_Phdr *segment = &g_array_index(segments, GElf_Phdr, i);

		*file_offset = segment->p_offset + (address - segment->p_vaddr);
		if (address - segment->p_vaddr < segment->p_memsz)
			return true;
	}
	return false;
}

/* A full table has "name@@VERSION" where the dynamic one has "name". */
static bool add_function(struct symtab *symtab, const struct symbol_reader *reader,
			 uint64_t file_offset, uint64_t size)
{
	const char *version = memchr(reader->name, '@', strnlen(reader->name, SYMTAB_MAX_NAME));
	g_autofree char *name =
		version ? g_strndup(reader->name, (size_t)(version - reader->name)) : NULL;

	return symtab_add(symtab, file_offset, size,
			  GELF_ST_BIND(reader->symbol.st_info) == STB_LOCAL ? 't' : 'T',
			  name ?: reader->name);
}

/* Returns whether @file has a table of @type. */
static bool add_functions(struct symtab *symtab, const GArray *segments,
			  const struct elf_file *file, unsigned type)
{
	struct symbol_reader reader;

	if (!reader_open(&reader, file, type))
		return false;
	while (reader_next(&reader)) {
		const GElf_Sym *symbol = &reader.symbol;
		uint64_t size = GELF_ST_TYPE(symbol->st_info) == STT_FUNC ?
					size_of(&reader, type == SHT_SYMTAB) :
					0;
		uint64_t offset;

		if (size && find_offset(segments, symbol->st_value, &offset) &&
		    !add_function(symtab, &reader, offset, size))
			break;
	}
	return true;
}

static void add_go_functions(struct symtab *symtab, const GArray *segments,
			     const struct elf_file *file)
{
	OWNED(symtab) go = go_symbols(file);

	for (guint i = 0; go && i < go->symbols->len; i++) {
		const struct symbol *symbol = symtab_symbol(go, i);
		uint64_t offset;

		if (find_offset(segments, symbol->address, &offset))
			symtab_add(symtab, offset, symbol->size, symbol->type,
				   symtab_name(go, symbol));
	}
}

struct symtab *elf_symbols_of_program(const struct elf_file *file, const struct elf_file *debug)
{
	g_autoptr(GArray) segments = code_segments(file);
	struct symtab *symtab = symtab_of_segments(segments);

	/* The table in .gnu_debugdata leaves out the dynamic symbols. */
	if (!add_functions(symtab, segments, file, SHT_SYMTAB) &&
	    !(add_functions(symtab, segments, debug, SHT_SYMTAB) &&
	      !elf_file_section(file, ".gnu_debugdata").handle)) {
		add_functions(symtab, segments, file, SHT_DYNSYM);
		add_go_functions(symtab, segments, file);
	}
	plt_add_symbols(file, symtab);
	symtab_finish(symtab);
	return symtab;
}

/* A debug file has the addresses and sizes of the segments, but not where they lay in the file. */
static bool place_segments(GArray *segments, const GArray *text)
{
	for (guint i = 0; i < MIN(segments->len, text->len); i++) {
		const struct address_range *range = &g_array_index(text, struct address_range, i);
		GElf_Phdr *segment = &g_array_index(segments, GElf_Phdr, i);

		if (segment->p_memsz != range->end - range->start)
			return false;
		segment->p_offset = range->start;
	}
	return segments->len == text->len;
}

struct symtab *elf_symbols_extend(const struct symtab *known, const struct elf_file *debug)
{
	g_autoptr(GArray) segments = code_segments(debug);
	OWNED(symtab) symtab =
		place_segments(segments, known->text) ? symtab_of_segments(segments) : NULL;

	if (!symtab || (!add_functions(symtab, segments, debug, SHT_SYMTAB) &&
			!add_functions(symtab, segments, debug, SHT_DYNSYM)))
		return NULL;
	symtab_finish(symtab);
	for (guint i = 0; i < known->symbols->len; i++) {
		const struct symbol *symbol = symtab_symbol(known, i);
		const struct function *function = symtab_function_at(symtab, symbol->address);

		if (!function || function->address != symbol->address)
			symtab_add(symtab, symbol->address, symbol->size, symbol->type,
				   symtab_name(known, symbol));
	}
	symtab_finish(symtab);
	return g_steal_pointer(&symtab);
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
