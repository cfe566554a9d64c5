#include "symbols/debug/lines.h"

#include <dwarf.h>

#include "symbols/debug/unit_files.h"

static bool path_ends_in(const char *path, const char *file)
{
	size_t rest = path && g_str_has_suffix(path, file) ? strlen(path) - strlen(file) : SIZE_MAX;

	return rest != SIZE_MAX && (!rest || path[rest - 1] == '/');
}

/* A line's first instruction may also be the first of a function that is inlined into it. */
static Dwarf_Off copy_at(Dwarf_Die *parent, Dwarf_Addr address, const char *file, int line)
{
	int first_line;

	for (Dwarf_Die die = { 0 }; unit_next_child(parent, &die);) {
		Dwarf_Off inner;

		if (dwarf_haspc(&die, address) <= 0)
			continue;
		inner = copy_at(&die, address, file, line);
		if (inner || dwarf_tag(&die) == DW_TAG_lexical_block ||
		    !path_ends_in(dwarf_decl_file(&die) ?: file, file) ||
		    (dwarf_decl_line(&die, &first_line) == 0 && first_line > line))
			return inner;
		return dwarf_dieoffset(&die);
	}
	return 0;
}

/* The rows are in order of address. */
static void search_unit(Dwarf_Die *unit, const char *file, int line, GArray *addresses)
{
	g_autoptr(GHashTable) copies = g_hash_table_new(NULL, NULL);
	Dwarf_Die contents = unit_contents(unit);
	Dwarf_Lines *rows;
	size_t count;

	if (dwarf_getsrclines(unit, &rows, &count) != 0)
		return;
	for (size_t i = 0; i < count; i++) {
		Dwarf_Line *row = dwarf_onesrcline(rows, i);
		bool starts = false, ends = true;
		Dwarf_Addr address;
		int number = 0;

		dwarf_lineno(row, &number);
		dwarf_linebeginstatement(row, &starts);
		dwarf_lineendsequence(row, &ends);
		if (number == line && starts && !ends && dwarf_lineaddr(row, &address) == 0 &&
		    path_ends_in(dwarf_linesrc(row, NULL, NULL), file) &&
		    g_hash_table_add(copies,
				     GSIZE_TO_POINTER(copy_at(&contents, address, file, line))))
			g_array_append_val(addresses, address);
	}
}

/* Another unit may include a file, or with link-time optimization inline its functions. */
static bool lists_file(const struct units *units, Dwarf_Die *unit, const char *file)
{
	g_autoptr(GArray) files = unit_files(units, unit);
	const char *name = strrchr(file, '/') ? strrchr(file, '/') + 1 : file;

	for (guint i = 0; i < files->len; i++) {
		const struct unit_file *listed = &g_array_index(files, struct unit_file, i);
		g_autofree char *path =
			path_ends_in(listed->name, name) ? unit_file_path(listed) : NULL;

		if (path_ends_in(path, file))
			return true;
	}
	return false;
}

GArray *lines_find(const char *vmlinux_path, const char *file, int line)
{
	OWNED(units) units = units_open(vmlinux_path);
	GArray *addresses = g_array_new(false, false, sizeof(uint64_t));

	for (Dwarf_Die unit = { 0 }; units_next(units, &unit);)
		if (lists_file(units, &unit, file))
			search_unit(&unit, file, line, addresses);
	return addresses;
}
