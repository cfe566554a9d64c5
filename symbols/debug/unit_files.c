#include "symbols/debug/unit_files.h"

#include <dwarf.h>

#define MAX_ENTRIES MIB

/* Section 6.2.4 of DWARF 5 has the layout. */
struct header {
	struct cursor cursor;
	unsigned version;
	size_t offset_size;
	struct bytes strings;
	struct bytes line_strings;
	GArray *directories; /* of struct unit_file, with only a name */
};

/* If the section was compressed, libdw has already unpacked it in place. */
static struct bytes find_section(const struct units *units, const char *suffix)
{
	Elf *elf = dwarf_getelf(units->dwarf);
	size_t names = 0;
	GElf_Shdr header;

	elf_getshdrstrndx(elf, &names);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const char *name = gelf_getshdr(section, &header) ?
					   elf_strptr(elf, names, header.sh_name) :
					   NULL;
		const Elf_Data *data =
			name && g_str_has_suffix(name, suffix) ? elf_getdata(section, NULL) : NULL;

		if (data && data->d_buf)
			return (struct bytes){ data->d_buf, data->d_size };
	}
	return (struct bytes){ 0 };
}

static void skip_to_directories(struct header *header)
{
	struct cursor *cursor = &header->cursor;

	header->offset_size = cursor_uint(cursor, 4) == UINT32_MAX ? 8 : 4;
	cursor_bytes(cursor, header->offset_size == 8 ? 8 : 0);
	header->version = (unsigned)cursor_uint(cursor, 2);
	cursor_bytes(cursor, header->version >= 5 ? 2 : 0);
	*cursor = (struct cursor){ .bytes = cursor_bytes(
					   cursor, cursor_uint(cursor, header->offset_size)) };
	cursor_bytes(cursor, header->version >= 4 ? 5 : 4);
	/* The number of opcodes, which count from 1, and a byte for each. */
	cursor_bytes(cursor, cursor_uint(cursor, 1) - 1);
}

static const char *directory_at(const struct header *header, uint64_t index)
{
	return index < header->directories->len ?
		       g_array_index(header->directories, struct unit_file, index).name :
		       "";
}

static void read_old_tables(struct header *header, const char *unit_directory, GArray *files)
{
	struct cursor *cursor = &header->cursor;
	struct unit_file entry = { .name = unit_directory ?: "" };

	do
		g_array_append_val(header->directories, entry);
	while (header->directories->len < MAX_ENTRIES && *(entry.name = cursor_string(cursor)));
	while (files->len < MAX_ENTRIES && *(entry.name = cursor_string(cursor))) {
		entry.directory = directory_at(header, cursor_varint(cursor));
		cursor_varint(cursor); /* its time and size, which no compiler fills in */
		cursor_varint(cursor);
		g_array_append_val(files, entry);
	}
}

static const char *read_string(struct header *header, uint64_t form)
{
	struct cursor table = { .bytes = form == DW_FORM_strp ? header->strings :
								header->line_strings };

	if (form == DW_FORM_string)
		return cursor_string(&header->cursor);
	cursor_bytes(&table, cursor_uint(&header->cursor, header->offset_size));
	return cursor_string(&table);
}

static void read_field(struct header *header, uint64_t kind, uint64_t form, struct unit_file *entry)
{
	struct cursor *cursor = &header->cursor;
	const uint8_t *sum = NULL;
	const char *text = "";
	uint64_t number = 0;

	if (form == DW_FORM_string || form == DW_FORM_strp || form == DW_FORM_line_strp)
		text = read_string(header, form);
	else if (form == DW_FORM_udata)
		number = cursor_varint(cursor);
	else if (form == DW_FORM_data1 || form == DW_FORM_data2)
		number = cursor_uint(cursor, form == DW_FORM_data1 ? 1 : 2);
	else if (form == DW_FORM_data4 || form == DW_FORM_data8)
		number = cursor_uint(cursor, form == DW_FORM_data4 ? 4 : 8);
	else if (form == DW_FORM_data16)
		sum = cursor_bytes(cursor, UNIT_FILE_MD5_SIZE).data;
	else
		cursor->failed = true;

	if (kind == DW_LNCT_path)
		entry->name = text;
	else if (kind == DW_LNCT_directory_index)
		entry->directory = directory_at(header, number);
	/* Where only some files have a sum, the others' is zero. */
	else if (kind == DW_LNCT_MD5 && sum &&
		 memcmp(sum, (uint8_t[UNIT_FILE_MD5_SIZE]){ 0 }, UNIT_FILE_MD5_SIZE) != 0)
		entry->md5 = sum;
}

static void read_table(struct header *header, GArray *entries)
{
	struct cursor *cursor = &header->cursor;
	uint64_t field_count = cursor_uint(cursor, 1), fields[UINT8_MAX][2], count;

	for (unsigned i = 0; i < field_count; i++) {
		fields[i][0] = cursor_varint(cursor);
		fields[i][1] = cursor_varint(cursor);
	}
	count = cursor_varint(cursor);
	while (field_count && entries->len < MIN(count, MAX_ENTRIES)) {
		struct unit_file entry = { "", "", NULL };

		for (unsigned i = 0; i < field_count; i++)
			read_field(header, fields[i][0], fields[i][1], &entry);
		if (cursor->failed)
			return;
		g_array_append_val(entries, entry);
	}
}

GArray *unit_files(const struct units *units, Dwarf_Die *unit)
{
	g_autoptr(GArray) directories = g_array_new(false, false, sizeof(struct unit_file));
	GArray *files = g_array_new(false, false, sizeof(struct unit_file));
	struct header header = { .cursor.bytes = find_section(units, "debug_line"),
				 .strings = find_section(units, "debug_str"),
				 .line_strings = find_section(units, "debug_line_str"),
				 .directories = directories };
	Dwarf_Attribute attribute;
	Dwarf_Word offset;

	if (dwarf_formudata(dwarf_attr(unit, DW_AT_stmt_list, &attribute), &offset) != 0)
		return files;
	cursor_bytes(&header.cursor, offset);
	skip_to_directories(&header);
	if (header.version < 5) {
		read_old_tables(&header, unit_string(unit, DW_AT_comp_dir), files);
	} else {
		read_table(&header, directories);
		read_table(&header, files);
	}
	return files;
}

char *unit_file_path(const struct unit_file *file)
{
	return g_build_filename(g_path_is_absolute(file->name) ? "" : file->directory, file->name,
				NULL);
}
