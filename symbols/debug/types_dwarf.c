#include "symbols/debug/types.h"

#include <dwarf.h>

#include "symbols/debug/units.h"

struct dwarf_types {
	struct types types;
	struct units *units;
	GHashTable *structs; /* name to the address of its DIE, which is also a type's handle */
};

/* These define all that layout.c asks for. Reading every unit would take seconds. */
static const char *const source_files[] = {
	"kernel/fork.c",	 "kernel/module.c", "kernel/module/main.c", "kernel/bpf/core.c",
	"kernel/trace/ftrace.c", "fs/namespace.c",  "kernel/cpu/common.c",  "lib/maple_tree.c",
};

static struct dwarf_types *self(struct types *types)
{
	return (struct dwarf_types *)types;
}

static bool resolve(struct types *types, uint64_t handle, Dwarf_Die *die)
{
	return handle &&
	       dwarf_die_addr_die(self(types)->units->dwarf, GSIZE_TO_POINTER(handle), die) &&
	       dwarf_peel_type(die, die) == 0;
}

static uint64_t type_of(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	Dwarf_Die type;

	if (!dwarf_formref_die(dwarf_attr(die, DW_AT_type, &attribute), &type))
		return 0;
	return GPOINTER_TO_SIZE(type.addr);
}

static uint64_t find_struct(struct types *types, const char *name)
{
	return GPOINTER_TO_SIZE(g_hash_table_lookup(self(types)->structs, name));
}

static uint64_t search(struct types *types, uint64_t handle, const char *name, uint64_t *offset,
		       unsigned depth, unsigned *budget)
{
	Dwarf_Die type, member;

	if (depth > TYPES_MAX_NESTING || !resolve(types, handle, &type))
		return 0;
	for (int end = dwarf_child(&type, &member); !end && *budget;
	     end = dwarf_siblingof(&member, &member)) {
		const char *member_name = dwarf_diename(&member);
		uint64_t found = g_strcmp0(member_name, name) == 0 ? type_of(&member) : 0;

		--*budget;
		if (!member_name && dwarf_tag(&member) == DW_TAG_member)
			found = search(types, type_of(&member), name, offset, depth + 1, budget);
		if (found) {
			*offset += unit_number(&member, DW_AT_data_member_location);
			return found;
		}
	}
	return 0;
}

static uint64_t find_member(struct types *types, uint64_t type, const char *name, uint64_t *offset)
{
	unsigned budget = TYPES_MAX_MEMBERS;

	return search(types, type, name, offset, 0, &budget);
}

static uint64_t array_element(struct types *types, uint64_t type, uint64_t *element_size)
{
	Dwarf_Die array, element;

	if (!resolve(types, type, &array) || dwarf_tag(&array) != DW_TAG_array_type ||
	    !resolve(types, type_of(&array), &element) ||
	    dwarf_aggregate_size(&element, element_size) != 0)
		return 0;
	return GPOINTER_TO_SIZE(element.addr);
}

static void free_types(struct types *types)
{
	g_hash_table_unref(self(types)->structs);
	units_free(self(types)->units);
	g_free(types);
}

static bool is_wanted_unit(Dwarf_Die *unit)
{
	const char *name = dwarf_diename(unit);

	for (size_t i = 0; name && i < G_N_ELEMENTS(source_files); i++)
		if (g_str_has_suffix(name, source_files[i]))
			return true;
	return false;
}

static void index_unit(struct dwarf_types *types, Dwarf_Die *unit)
{
	Dwarf_Die die;

	for (int end = dwarf_child(unit, &die); !end; end = dwarf_siblingof(&die, &die))
		if (dwarf_tag(&die) == DW_TAG_structure_type && dwarf_diename(&die) &&
		    !dwarf_hasattr(&die, DW_AT_declaration))
			g_hash_table_insert(types->structs, (char *)dwarf_diename(&die), die.addr);
}

struct types *types_from_dwarf(const char *vmlinux_path)
{
	struct dwarf_types *types = g_new0(struct dwarf_types, 1);

	types->types = (struct types){ find_struct, find_member, array_element, NULL, free_types };
	types->structs = g_hash_table_new(g_str_hash, g_str_equal);
	types->units = units_open(vmlinux_path);
	for (Dwarf_Die unit = { 0 }; types->units && units_next(types->units, &unit);) {
		Dwarf_Die contents = unit_contents(&unit);

		if (is_wanted_unit(&contents))
			index_unit(types, &contents);
	}
	if (g_hash_table_size(types->structs))
		return &types->types;
	free_types(&types->types);
	return NULL;
}
