#include "symbols/debug/inlined.h"

#include <dwarf.h>

#include "symbols/image/elf_symbols.h"

#define MAX_DEPTH 128

static const char *symbol_of(Dwarf_Die *function)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr_integrate(function, DW_AT_linkage_name, &attribute)) ?:
		       dwarf_diename(function)							?:
												  "";
}

/* Whether one of the keys of @functions is defined in @scope, to be inlined. */
static bool defines_inline(Dwarf_Die *scope, GHashTable *functions, unsigned depth)
{
	for (Dwarf_Die die = { 0 }; depth < MAX_DEPTH && unit_next_child(scope, &die);)
		if (dwarf_tag(&die) == DW_TAG_namespace ?
			    defines_inline(&die, functions, depth + 1) :
			    dwarf_hasattr(&die, DW_AT_inline) &&
				    g_hash_table_contains(functions, symbol_of(&die)))
			return true;
	return false;
}

bool inlined_in(const char *vmlinux_path, const char *function)
{
	OWNED(elf_file) elf = elf_symbols_open(vmlinux_path);
	struct elf_section strings = elf_file_section(elf, ".debug_str");
	g_autoptr(GHashTable) functions = g_hash_table_new(g_str_hash, g_str_equal);
	OWNED(units) units = NULL;

	/* Reading every unit takes seconds, so first look for the name among the strings. */
	if (!strings.bytes.size ||
	    (!(strings.header.sh_flags & SHF_COMPRESSED) &&
	     !memmem(strings.bytes.data, strings.bytes.size, function, strlen(function) + 1)))
		return false;
	g_hash_table_add(functions, (char *)function);
	units = units_open(vmlinux_path);
	for (Dwarf_Die unit = { 0 }; units_next(units, &unit);) {
		Dwarf_Die contents = unit_contents(&unit);

		if (defines_inline(&contents, functions, 0))
			return true;
	}
	return false;
}

/* Only link-time optimization inlines a function of another unit. */
static bool refers_to_other_units(Dwarf_Die *unit)
{
	Dwarf_Abbrev *abbreviation;
	unsigned name, form;
	size_t size;

	for (Dwarf_Off offset = 0; (abbreviation = dwarf_getabbrev(unit, offset, &size)) &&
				   abbreviation != DWARF_END_ABBREV;
	     offset += size)
		for (size_t i = 0; dwarf_getabbrevtag(abbreviation) == DW_TAG_inlined_subroutine &&
				   dwarf_getabbrevattr(abbreviation, i, &name, &form, NULL) == 0;
		     i++)
			if (name == DW_AT_abstract_origin && form == DW_FORM_ref_addr)
				return true;
	return false;
}

/* GCC may inline f.part.N into f again, and gives that call the line on which f is defined. */
static bool is_own_part(Dwarf_Die *copy, Dwarf_Die *parent)
{
	Dwarf_Word call_line = unit_number(copy, DW_AT_call_line);
	int line = 0;

	dwarf_decl_line(copy, &line);
	return strcmp(symbol_of(copy), symbol_of(parent)) == 0 &&
	       (!call_line || call_line == (Dwarf_Word)line);
}

struct place_in_tree {
	Dwarf_Die *outer; /* the function that has the code; NULL outside any */
	Dwarf_Die *inner; /* that or the innermost copy in it */
	unsigned depth;
};

static void find_copies(Dwarf_Die *scope, struct place_in_tree place, GHashTable *callers)
{
	for (Dwarf_Die die = { 0 }; place.depth < MAX_DEPTH && unit_next_child(scope, &die);) {
		struct place_in_tree below = { place.outer, place.inner, place.depth + 1 };
		int tag = dwarf_tag(&die);

		if (tag == DW_TAG_subprogram) {
			below.outer = below.inner = &die;
		} else if (tag == DW_TAG_inlined_subroutine && place.outer) {
			GHashTable *set = g_hash_table_lookup(callers, symbol_of(&die));

			if (set && !is_own_part(&die, place.inner))
				g_hash_table_add(set, g_strdup(symbol_of(place.outer)));
			below.inner = &die;
		} else if (tag != DW_TAG_lexical_block && tag != DW_TAG_namespace) {
			continue;
		}
		find_copies(&die, below, callers);
	}
}

bool inlined_find_callers(const struct units *units, GHashTable *callers)
{
	for (Dwarf_Die unit = { 0 }; units_next(units, &unit);) {
		Dwarf_Die contents = unit_contents(&unit);

		if (refers_to_other_units(&contents) || defines_inline(&contents, callers, 0))
			find_copies(&contents, (struct place_in_tree){ 0 }, callers);
	}
	return units && !units_count_lacking(units);
}
