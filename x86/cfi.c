#include "x86/cfi.h"

#include <dwarf.h>

#include "base/sorted.h"
#include "x86/cfi_program.h"

#define MAX_FUNCTIONS (4U << 20)
#define MAX_AUGMENTATION 8

/* In case libdw reads a number that runs past the end of a damaged entry. */
#define PADDING 64

/* The code at a program's entry point is a few instructions. */
#define MAX_ENTRY_CODE 128

/* A row of the sorted table in .eh_frame_hdr. Both fields are offsets from one base. */
struct index_row {
	int32_t function;
	int32_t entry;
};

struct cfi_table {
	unsigned char ident[EI_NIDENT];
	bool is_32bit;
	GArray *segments;
	uint64_t entry_point;
	struct bytes frames;
	uint64_t frames_address;
	GArray *index;
	uint64_t index_base;
};

/* A function's entry (its FDE), and the entry that it shares with others (its CIE). */
struct description {
	Dwarf_CFI_Entry common;
	struct cfi_program program;
	uint64_t size;
};

/* @address is the link address of the cursor's first byte. */
static uint64_t read_pointer(const struct cfi_table *table, struct cursor *cursor,
			     unsigned encoding, uint64_t address)
{
	unsigned format = encoding & 0x7, relation = encoding & 0x70;
	unsigned width = format ? 1U << (format - 1) : table->is_32bit ? 4 : 8;
	uint64_t place = address + cursor->position, value;

	if (format == DW_EH_PE_uleb128 || format > DW_EH_PE_udata8 || relation > DW_EH_PE_pcrel) {
		cursor->failed = true;
		return 0;
	}
	value = cursor_uint(cursor, width);
	if ((encoding & DW_EH_PE_signed) && width < 8 && value >> (8 * width - 1))
		value |= UINT64_MAX << 8 * width;
	return relation == DW_EH_PE_pcrel ? place + value : value;
}

/* Gives the offset of the next entry in @next, even after some errors. */
static bool read_entry(const struct cfi_table *table, uint64_t offset, Dwarf_CFI_Entry *entry,
		       Dwarf_Off *next)
{
	Elf_Data data = { .d_buf = (void *)table->frames.data, .d_size = table->frames.size };
	uint64_t size = bytes_uint(table->frames, offset, 4);

	*next = offset + 4 + size;
	return size && size <= CFI_MAX_ENTRY_SIZE &&
	       dwarf_next_cfi(table->ident, &data, true, offset, next, entry) == 0;
}

/* Returns how the addresses of functions are encoded, or DW_EH_PE_omit. */
static unsigned read_augmentation(const struct cfi_table *table, const Dwarf_CIE *common,
				  bool *signal)
{
	struct cursor data = { .bytes = { common->augmentation_data,
					  common->augmentation_data_size } };
	const char *letter = common->augmentation;
	unsigned encoding = DW_EH_PE_absptr;

	if (*letter && (*letter++ != 'z' || strnlen(letter, MAX_AUGMENTATION) == MAX_AUGMENTATION))
		return DW_EH_PE_omit;
	for (; *letter; letter++) {
		if (*letter == 'R')
			encoding = (unsigned)cursor_uint(&data, 1);
		else if (*letter == 'P')
			read_pointer(table, &data, (unsigned)cursor_uint(&data, 1) & 0xf, 0);
		else if (*letter == 'L')
			cursor_uint(&data, 1);
		else if (*letter == 'S')
			*signal = true;
		else
			return DW_EH_PE_omit;
	}
	return data.failed ? DW_EH_PE_omit : encoding;
}

static bool describe(const struct cfi_table *table, uint64_t offset, struct description *found,
		     Dwarf_Off *next)
{
	struct cfi_program *program = &found->program;
	Dwarf_CFI_Entry entry;
	struct cursor body;
	Dwarf_Off unused;
	unsigned encoding;

	if (!read_entry(table, offset, &entry, next) || dwarf_cfi_cie_p(&entry) ||
	    entry.fde.start > entry.fde.end ||
	    !read_entry(table, entry.fde.CIE_pointer, &found->common, &unused) ||
	    !dwarf_cfi_cie_p(&found->common))
		return false;
	*program =
		(struct cfi_program){ .common = &found->common.cie, .is_32bit = table->is_32bit };
	encoding = read_augmentation(table, program->common, &program->signal);
	body = (struct cursor){ { table->frames.data,
				  (size_t)(entry.fde.end - table->frames.data) },
				(size_t)(entry.fde.start - table->frames.data),
				false };
	program->start = read_pointer(table, &body, encoding, table->frames_address);
	found->size = read_pointer(table, &body, encoding & 0x7, 0);
	if (*program->common->augmentation)
		cursor_bytes(&body, cursor_varint(&body));
	program->instructions = cursor_bytes(&body, cursor_left(&body));
	return !body.failed;
}

static int compare_rows(const void *left, const void *right)
{
	const struct index_row *a = left, *b = right;

	return COMPARE(a->function, b->function);
}

/* A static program has no index of its own. */
static void build_index(struct cfi_table *table)
{
	struct description found;
	Dwarf_Off next;

	table->index_base = table->frames_address;
	for (uint64_t offset = 0;
	     bytes_uint(table->frames, offset, 4) && table->index->len < MAX_FUNCTIONS;
	     offset = MAX(next, offset + 4)) {
		if (describe(table, offset, &found, &next) && found.size) {
			struct index_row row = { (int32_t)(found.program.start - table->index_base),
						 (int32_t)offset };

			g_array_append_val(table->index, row);
		}
	}
	g_array_sort(table->index, compare_rows);
}

/* Reads from .eh_frame_hdr where .eh_frame is, and the index if that has the usual form. */
static void read_header(struct cfi_table *table, struct bytes bytes, uint64_t address)
{
	struct cursor header = { .bytes = bytes };
	struct bytes start = cursor_bytes(&header, 4), rows;
	uint64_t count;

	if (bytes_uint(start, 0, 1) != 1)
		return;
	table->frames_address = read_pointer(table, &header, start.data[1], address);
	count = read_pointer(table, &header, start.data[2], address);
	rows = cursor_bytes(&header, count * sizeof(struct index_row));
	if (header.failed || count > MAX_FUNCTIONS ||
	    start.data[3] != (DW_EH_PE_datarel | DW_EH_PE_sdata4))
		return;
	table->index_base = address;
	g_array_append_vals(table->index, rows.data, (guint)count);
}

/* 0 for a library without an entry point. Older linkers put the start of its text there. */
static uint64_t entry_point_of(const struct elf_file *file)
{
	for (guint i = 0; i < file->segments->len; i++)
		if (elf_file_segment(file, i)->p_type == PT_INTERP)
			return file->header.e_entry;
	if (file->header.e_type == ET_DYN &&
	    file->header.e_entry == elf_file_section(file, ".text").header.sh_addr)
		return 0;
	return file->header.e_entry;
}

struct cfi_table *cfi_table_load(const struct elf_file *file)
{
	OWNED(cfi_table) table = g_new0(struct cfi_table, 1);
	struct elf_section section = elf_file_section(file, ".eh_frame");
	struct bytes frames = section.bytes;

	memcpy(table->ident, file->header.e_ident, EI_NIDENT);
	table->is_32bit = elf_file_is_32bit(file);
	table->entry_point = entry_point_of(file);
	table->segments = g_array_ref(file->segments);
	table->index = g_array_new(false, false, sizeof(struct index_row));
	for (guint i = 0; i < file->segments->len && !table->index->len; i++) {
		const GElf_Phdr *segment = elf_file_segment(file, i);

		if (segment->p_type == PT_GNU_EH_FRAME)
			read_header(table,
				    bytes_slice(file->bytes, segment->p_offset, segment->p_filesz),
				    segment->p_vaddr);
	}
	if (section.handle)
		table->frames_address = section.header.sh_addr;
	else if (table->frames_address)
		frames = elf_file_at(file, table->frames_address);
	if (!frames.size)
		return NULL;
	/* It is copied, as the file may be overwritten during the run. */
	frames.size = MIN(frames.size, CFI_MAX_SIZE);
	table->frames =
		(struct bytes){ memcpy(g_malloc0(frames.size + PADDING), frames.data, frames.size),
				frames.size };
	if (!table->index->len)
		build_index(table);
	return g_steal_pointer(&table);
}

void cfi_table_free(struct cfi_table *table)
{
	if (!table)
		return;
	g_free((void *)table->frames.data);
	g_array_unref(table->segments);
	g_array_unref(table->index);
	g_free(table);
}

static uint64_t link_address_of(const struct cfi_table *table, uint64_t file_offset)
{
	for (guint i = 0; i < table->segments->len; i++) {
		const GElf_Phdr *segment = &g_array_index(table->segments, GElf_Phdr, i);

		if (elf_segment_is_code(segment) &&
		    file_offset - segment->p_offset < segment->p_filesz)
			return file_offset - segment->p_offset + segment->p_vaddr;
	}
	return 0;
}

/* @offset is from the index, and so is negative for code that lies before it. */
static bool row_starts_by(const GArray *rows, size_t index, uint64_t offset)
{
	return g_array_index(rows, struct index_row, index).function <= (int64_t)offset;
}

/* The last function that starts at or before @address, or NULL. */
static const struct index_row *find_row(const struct cfi_table *table, uint64_t address)
{
	size_t count = sorted_count(table->index, address - table->index_base, row_starts_by);

	return count ? &g_array_index(table->index, struct index_row, count - 1) : NULL;
}

/* The dynamic loader's entry code has no rules, and nor has that of some C libraries. */
static bool is_entry_code(const struct cfi_table *table, const struct index_row *row,
			  uint64_t address)
{
	return table->entry_point && address - table->entry_point < MAX_ENTRY_CODE &&
	       (!row || table->index_base + (uint64_t)row->function < table->entry_point);
}

void cfi_table_find(const struct cfi_table *table, uint64_t file_offset, struct cfi_rule *rule)
{
	uint64_t address = link_address_of(table, file_offset);
	const struct index_row *row = address ? find_row(table, address) : NULL;
	struct description found;
	Dwarf_Off next;

	if (row &&
	    (!describe(table, table->index_base + (uint64_t)row->entry - table->frames_address,
		       &found, &next) ||
	     found.program.start != table->index_base + (uint64_t)row->function))
		*rule = (struct cfi_rule){ .kind = CFI_UNUSABLE };
	else if (row && address - found.program.start < found.size)
		cfi_program_run(&found.program, address, rule);
	else
		*rule = (struct cfi_rule){ .kind = is_entry_code(table, row, address) ?
							   CFI_OUTERMOST :
							   CFI_ABSENT };
}
