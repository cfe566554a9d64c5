#include "symbols/debug/program_symbols.h"

#include "symbols/debug/go.h"
#include "x86/insn.h"

#define STUB_SIZE 16
#define MAX_STUBS 65536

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

/*
 * A function in assembly may have no size. It then reaches to the next symbol, but only a full
 * table is sure to have that one.
 */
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

	if (!elf_symbols_start(&reader, file, type))
		return false;
	while (elf_symbols_next(&reader)) {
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

/* From the address of a slot in the global offset table to the name of what it will hold. */
static void index_slots(const struct elf_file *file, GHashTable *names)
{
	bool is_32bit = elf_file_is_32bit(file);
	struct cursor relocations = {
		.bytes = elf_file_section(file, is_32bit ? ".rel.plt" : ".rela.plt").bytes
	};
	struct elf_section dynsym = elf_file_section(file, ".dynsym");
	Elf_Data *symbols = elf_getdata(dynsym.handle, NULL);

	for (unsigned i = 0; symbols && i < MAX_STUBS && cursor_left(&relocations); i++) {
		uint64_t slot = cursor_uint(&relocations, is_32bit ? 4 : 8);
		uint64_t info = cursor_uint(&relocations, is_32bit ? 4 : 8);
		uint64_t index = is_32bit ? ELF32_R_SYM(info) : ELF64_R_SYM(info);
		GElf_Sym symbol;

		cursor_bytes(&relocations, is_32bit ? 0 : sizeof(Elf64_Sxword));
		if (index && index <= INT_MAX && gelf_getsym(symbols, (int)index, &symbol))
			g_hash_table_insert(
				names, GSIZE_TO_POINTER(slot),
				elf_strptr(file->elf, dynsym.header.sh_link, symbol.st_name));
	}
}

/* The slot that the stub at @address jumps through, or 0. On i386, EBX holds @got_address. */
static uint64_t slot_of(const struct elf_file *file, struct bytes stub, uint64_t address,
			uint64_t got_address)
{
	struct insn jump = insn_decode(stub.data, stub.size);
	size_t at = insn_is_endbr(&jump) ? jump.size : 0;

	if (at)
		jump = insn_decode(stub.data + at, stub.size - at);
	if (jump.kind != INSN_JUMP_INDIRECT)
		return 0;
	if (jump.operand == INSN_BASED && jump.rm == GPR_BX)
		return got_address + (uint64_t)jump.displacement;
	if (jump.operand != INSN_IP_RELATIVE)
		return 0;
	return elf_file_is_32bit(file) ? (uint32_t)jump.displacement :
					 address + at + jump.size + (uint64_t)jump.displacement;
}

/* The stubs through which a program calls its libraries have no symbols, and become NAME@plt. */
static void add_stubs(struct symtab *symtab, const struct elf_file *file)
{
	struct elf_section second = elf_file_section(file, ".plt.sec");
	struct elf_section plt = second.handle ? second : elf_file_section(file, ".plt");
	struct elf_section own_got = elf_file_section(file, ".got.plt");
	struct elf_section got = own_got.handle ? own_got : elf_file_section(file, ".got");
	g_autoptr(GHashTable) names = g_hash_table_new(NULL, NULL);

	index_slots(file, names);
	for (size_t at = 0; at < MIN(plt.bytes.size, (size_t)MAX_STUBS * STUB_SIZE);
	     at += STUB_SIZE) {
		uint64_t slot = slot_of(file, bytes_slice(plt.bytes, at, STUB_SIZE),
					plt.header.sh_addr + at, got.header.sh_addr);
		const char *callee = g_hash_table_lookup(names, GSIZE_TO_POINTER(slot));
		g_autofree char *name =
			callee ? g_strdup_printf("%.*s@plt", SYMTAB_MAX_NAME, callee) : NULL;

		if (name && !symtab_add(symtab, plt.header.sh_offset + at, STUB_SIZE, 't', name))
			break;
	}
}

struct symtab *program_symbols_read(const struct elf_file *file, const struct elf_file *debug)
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
	add_stubs(symtab, file);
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

struct symtab *program_symbols_extend(const struct symtab *known, const struct elf_file *debug)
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
