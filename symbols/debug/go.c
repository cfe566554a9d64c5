#include "symbols/debug/go.h"

/* The layouts are those of Go's debug/gosym/pclntab.go and runtime/symtab.go. */
#define HEADER_SIZE 8 /* the magic, two zeros, the least size of an instruction, that of a word */
#define TEXT_WORD 2
#define MODULE_TEXT_WORD 22 /* in runtime.moduledata */

/* After the header come words: the count of functions, and from Go 1.16 where each part lies. */
static const struct format {
	uint32_t magic;
	unsigned names_word, functions_word; /* 0: offsets count from the table's start */
	bool is_relative; /* addresses are 32 bits, and count from runtime.text */
} formats[] = {
	{ 0xfffffffb, 0, 0, false }, /* Go 1.2 */
	{ 0xfffffffa, 2, 6, false }, /* Go 1.16 */
	{ 0xfffffff0, 3, 7, true },  /* Go 1.18 */
	{ 0xfffffff1, 3, 7, true },  /* Go 1.20 */
};

enum {
	SECTION_TABLE,
	SECTION_MODULE,
	SECTION_RELOCATIONS,
};

struct table {
	const struct format *format;
	size_t field_size; /* of an address or an offset in @index */
	uint64_t count;
	struct bytes index;   /* each function's address and offset in @records; then the end */
	struct bytes records; /* each starts with an address, and 32 bits of offset in @names */
	struct bytes names;
};

/* An external linker merges the table of a position-independent program into other data. */
static struct elf_section find_table(const struct elf_file *file)
{
	struct elf_section section = { 0 };

	while (elf_file_next_section(file, &section))
		if (g_str_has_suffix(section.name, ".gopclntab"))
			return section;
	if (!elf_file_section(file, ".go.buildinfo").handle &&
	    !elf_file_section(file, ".note.go.buildid").handle)
		return (struct elf_section){ 0 };
	return elf_file_section(file, ".data.rel.ro");
}

bool go_find_sections(const struct elf_file *file, struct elf_section sections[GO_SECTIONS])
{
	sections[SECTION_TABLE] = find_table(file);
	sections[SECTION_MODULE] = elf_file_section(file, ".go.module");
	sections[SECTION_RELOCATIONS] = elf_file_section(file, ".rela.dyn");
	if (!sections[SECTION_RELOCATIONS].handle)
		sections[SECTION_RELOCATIONS] = elf_file_section(file, ".rela");
	return sections[SECTION_TABLE].bytes.size;
}

/* A copy, with the addresses that lld leaves for the dynamic linker to fill in. */
static GBytes *relocate(const struct elf_section *section, struct bytes relocations)
{
	uint8_t *copy = g_memdup2(section->bytes.data, section->bytes.size);
	Elf64_Rela entry;

	for (size_t at = 0; bytes_has(relocations, at, sizeof(entry)); at += sizeof(entry)) {
		uint64_t offset;

		memcpy(&entry, relocations.data + at, sizeof(entry));
		offset = entry.r_offset - section->header.sh_addr;
		if (entry.r_info == R_X86_64_RELATIVE &&
		    bytes_has(section->bytes, offset, sizeof(entry.r_addend)))
			memcpy(copy + offset, &entry.r_addend, sizeof(entry.r_addend));
	}
	return g_bytes_new_take(copy, section->bytes.size);
}

static struct bytes rest_of(struct bytes bytes, uint64_t offset)
{
	return bytes_slice(bytes, offset, bytes.size - offset);
}

static uint64_t header_word(struct bytes bytes, size_t word_size, unsigned index)
{
	return bytes_uint(bytes, HEADER_SIZE + index * word_size, word_size);
}

static const struct format *format_of(struct bytes bytes, size_t word_size)
{
	const uint8_t after_magic[] = { 0, 0, 1, (uint8_t)word_size };

	for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
		if (bytes_uint(bytes, 0, 4) == formats[i].magic &&
		    bytes_match(bytes, 4, after_magic, sizeof(after_magic)))
			return &formats[i];
	return NULL;
}

static uint64_t index_field(const struct table *table, uint64_t number)
{
	return bytes_uint(table->index, number * table->field_size, table->field_size);
}

/* The first function's record has to repeat its address, which other data would not. */
static bool open_table(struct bytes bytes, size_t word_size, struct table *table)
{
	const struct format *format = format_of(bytes, word_size);

	if (!format)
		return false;
	*table = (struct table){ format,
				 format->is_relative ? sizeof(uint32_t) : word_size,
				 header_word(bytes, word_size, 0),
				 rest_of(bytes, HEADER_SIZE + word_size),
				 bytes,
				 bytes };
	if (format->functions_word) {
		table->names = rest_of(bytes, header_word(bytes, word_size, format->names_word));
		table->index = table->records =
			rest_of(bytes, header_word(bytes, word_size, format->functions_word));
	}
	return table->count && table->count < table->index.size / (2 * table->field_size) &&
	       index_field(table, 1) &&
	       bytes_uint(table->records, index_field(table, 1), table->field_size) ==
		       index_field(table, 0);
}

/*
 * Where Go's code starts, which is past the start of .text if C is linked in. From Go 1.26 only the
 * module data has that address, and the header does not.
 */
static uint64_t find_text(const struct elf_section *sections, struct bytes bytes, size_t word_size)
{
	g_autoptr(GBytes) module =
		relocate(&sections[SECTION_MODULE], sections[SECTION_RELOCATIONS].bytes);

	return header_word(bytes, word_size, TEXT_WORD) ?:
		       bytes_uint(bytes_of(module), MODULE_TEXT_WORD * word_size, word_size);
}

static struct symtab *read_table(const struct table *table, uint64_t text_address)
{
	struct symtab *symtab = symtab_new();

	for (uint64_t i = 0; i < table->count; i++) {
		uint64_t start = index_field(table, 2 * i), end = index_field(table, 2 * i + 2);
		struct bytes record = rest_of(table->records, index_field(table, 2 * i + 1));
		struct bytes rest = rest_of(table->names, bytes_uint(record, table->field_size, 4));
		const char *name = (const char *)rest.data;

		if (record.size && rest.size && *name && start < end &&
		    (rest.size >= SYMTAB_MAX_NAME || memchr(name, 0, rest.size)) &&
		    !symtab_add(symtab, text_address + start, end - start, 'T', name))
			break;
	}
	return symtab;
}

struct symtab *go_symbols(const struct elf_file *file)
{
	const size_t word_size = elf_file_is_32bit(file) ? 4 : 8;
	struct elf_section sections[GO_SECTIONS];
	g_autoptr(GBytes) contents = NULL;
	struct table table;

	if (!go_find_sections(file, sections))
		return NULL;
	contents = relocate(&sections[SECTION_TABLE], sections[SECTION_RELOCATIONS].bytes);
	for (struct bytes rest = bytes_of(contents); rest.size; rest = rest_of(rest, word_size))
		if (open_table(rest, word_size, &table))
			return read_table(&table, table.format->is_relative ?
							  find_text(sections, rest, word_size) :
							  0);
	return NULL;
}
