/* DWARF, through libdw, as a source of types (types.h) and of prototypes (prototypes.h). */
#include <dwarf.h>

#include "symbols/debug/prototypes.h"
#include "symbols/debug/types.h"

struct dwarf_reader {
	union {
		struct types types;
		struct prototypes prototypes;
	};
	struct units *units;
	GHashTable *index; /* the name of a struct or a function to its handle: its DIE's address */
};

/* These define all that layout.c asks for. Reading every unit would take seconds. */
static const char *const source_files[] = {
	"kernel/fork.c",	 "kernel/module.c", "kernel/module/main.c", "kernel/bpf/core.c",
	"kernel/trace/ftrace.c", "fs/namespace.c",  "kernel/cpu/common.c",  "lib/maple_tree.c",
	"mm/slab_common.c",	 "mm/slub.c",
};

static struct dwarf_reader *self(void *source)
{
	return source;
}

static bool die_of(void *source, uint64_t handle, Dwarf_Die *die)
{
	return handle &&
	       dwarf_die_addr_die(self(source)->units->dwarf, GSIZE_TO_POINTER(handle), die);
}

static bool resolve(struct types *types, uint64_t handle, Dwarf_Die *die)
{
	return die_of(types, handle, die) && dwarf_peel_type(die, die) == 0;
}

static uint64_t find_struct(struct types *types, const char *name)
{
	return GPOINTER_TO_SIZE(g_hash_table_lookup(self(types)->index, name));
}

static uint64_t find_member(struct types *types, uint64_t handle, struct member_search *search,
			    unsigned depth)
{
	Dwarf_Die composite, type;

	if (depth > TYPES_MAX_NESTING || !resolve(types, handle, &composite))
		return 0;
	for (Dwarf_Die member = { 0 }; search->budget && unit_next_child(&composite, &member);) {
		const char *name = dwarf_diename(&member);
		uint64_t found = 0;

		search->budget--;
		if (g_strcmp0(name, search->name) == 0 && unit_type_of(&member, &type))
			found = GPOINTER_TO_SIZE(type.addr);
		else if (!name && dwarf_tag(&member) == DW_TAG_member &&
			 unit_type_of(&member, &type))
			found = find_member(types, GPOINTER_TO_SIZE(type.addr), search, depth + 1);
		if (found) {
			search->offset += unit_number(&member, DW_AT_data_member_location);
			return found;
		}
	}
	return 0;
}

static uint64_t array_element(struct types *types, uint64_t type, uint64_t *element_size)
{
	Dwarf_Die array, element;

	if (!resolve(types, type, &array) || dwarf_tag(&array) != DW_TAG_array_type ||
	    !unit_type_of(&array, &element) || dwarf_peel_type(&element, &element) != 0 ||
	    dwarf_aggregate_size(&element, element_size) != 0)
		return 0;
	return GPOINTER_TO_SIZE(element.addr);
}

static void free_reader(void *source)
{
	g_hash_table_unref(self(source)->index);
	units_free(self(source)->units);
	g_free(source);
}

/* Takes over @reader's units, and calls @index_unit for each. NULL if there are none. */
static void *index_units(struct dwarf_reader reader,
			 void (*index_unit)(GHashTable *index, Dwarf_Die unit))
{
	if (!reader.units)
		return NULL;
	reader.index = g_hash_table_new(g_str_hash, g_str_equal);
	for (Dwarf_Die unit = { 0 }; units_next(reader.units, &unit);)
		index_unit(reader.index, unit_contents(&unit));
	return g_memdup2(&reader, sizeof(reader));
}

static bool is_wanted_unit(Dwarf_Die *unit)
{
	const char *name = dwarf_diename(unit);

	for (size_t i = 0; name && i < G_N_ELEMENTS(source_files); i++)
		if (g_str_has_suffix(name, source_files[i]))
			return true;
	return false;
}

static void index_structs(GHashTable *index, Dwarf_Die unit)
{
	if (!is_wanted_unit(&unit))
		return;
	for (Dwarf_Die die = { 0 }; unit_next_child(&unit, &die);)
		if (dwarf_tag(&die) == DW_TAG_structure_type && dwarf_diename(&die) &&
		    !dwarf_hasattr(&die, DW_AT_declaration))
			g_hash_table_insert(index, (char *)dwarf_diename(&die), die.addr);
}

struct types *types_from_dwarf(const char *vmlinux_path)
{
	struct dwarf_reader reader = {
		.types = { find_struct, find_member, array_element, NULL, free_reader },
		.units = units_open(vmlinux_path),
	};
	struct types *types = index_units(reader, index_structs);

	if (types && !g_hash_table_size(self(types)->index))
		g_clear_pointer(&types, free_reader);
	return types;
}

static bool has_unaligned_member(Dwarf_Die *composite)
{
	Dwarf_Die type;
	Dwarf_Word size;

	for (Dwarf_Die member = { 0 }; unit_next_child(composite, &member);)
		if (unit_type_of(&member, &type) && dwarf_peel_type(&type, &type) == 0 &&
		    !unit_is_composite(&type) && dwarf_tag(&type) != DW_TAG_array_type &&
		    !dwarf_hasattr(&member, DW_AT_bit_size) &&
		    dwarf_aggregate_size(&type, &size) == 0 && size &&
		    unit_number(&member, DW_AT_data_member_location) % size)
			return true;
	return false;
}

static enum parameter_kind kind_of(Dwarf_Die *type)
{
	Dwarf_Word encoding = unit_number(type, DW_AT_encoding);

	if (unit_is_composite(type))
		return PARAMETER_STRUCT;
	if (dwarf_tag(type) == DW_TAG_pointer_type)
		return PARAMETER_POINTER;
	if (dwarf_tag(type) == DW_TAG_enumeration_type || encoding == DW_ATE_signed ||
	    encoding == DW_ATE_signed_char)
		return PARAMETER_SIGNED;
	if (encoding == DW_ATE_unsigned || encoding == DW_ATE_unsigned_char ||
	    encoding == DW_ATE_boolean)
		return PARAMETER_UNSIGNED;
	return PARAMETER_UNKNOWN;
}

/* Of a parameter, or of a function's result. */
static struct parameter describe(Dwarf_Die *die)
{
	struct parameter parameter = { .name = dwarf_diename(die), .kind = PARAMETER_VOID };
	Dwarf_Die type, target;

	if (!unit_type_of(die, &type))
		return parameter;
	if (dwarf_peel_type(&type, &type) != 0 || dwarf_aggregate_size(&type, &parameter.size) != 0)
		return (struct parameter){ .kind = PARAMETER_UNKNOWN };
	parameter.kind = kind_of(&type);
	parameter.is_unaligned = parameter.kind == PARAMETER_STRUCT && has_unaligned_member(&type);
	if (parameter.kind == PARAMETER_POINTER && unit_type_of(&type, &target)) {
		parameter.target_is_const = dwarf_tag(&target) == DW_TAG_const_type;
		if (dwarf_peel_type(&target, &target) == 0)
			parameter.target = dwarf_diename(&target);
	}
	return parameter;
}

static bool find_prototype(struct prototypes *prototypes, const char *function,
			   struct prototype *prototype)
{
	void *handle = g_hash_table_lookup(self(prototypes)->index, function);
	Dwarf_Die die;

	if (!die_of(prototypes, GPOINTER_TO_SIZE(handle), &die))
		return false;
	*prototype = (struct prototype){ .result = describe(&die) };
	for (Dwarf_Die child = { 0 };
	     prototype->count < PROTOTYPE_MAX_PARAMETERS && unit_next_child(&die, &child);)
		if (dwarf_tag(&child) == DW_TAG_formal_parameter)
			prototype->parameters[prototype->count++] = describe(&child);
	/* clang says so where it has dropped an argument or the result. */
	return unit_number(&die, DW_AT_calling_convention) != DW_CC_nocall;
}

/* The copies of a function share an origin, which has the parameters in their order. */
static void index_function(GHashTable *index, Dwarf_Die function)
{
	Dwarf_Attribute attribute;

	dwarf_formref_die(dwarf_attr(&function, DW_AT_abstract_origin, &attribute), &function);
	if (dwarf_diename(&function))
		prototypes_index(index, dwarf_diename(&function), GPOINTER_TO_SIZE(function.addr));
}

/* Rust has a convention of its own, and assembly has no types. */
static void index_functions(GHashTable *index, Dwarf_Die unit)
{
	if (dwarf_srclang(&unit) == DW_LANG_Rust || dwarf_srclang(&unit) == DW_LANG_Mips_Assembler)
		return;
	for (Dwarf_Die die = { 0 }; unit_next_child(&unit, &die);)
		if (dwarf_tag(&die) == DW_TAG_subprogram &&
		    (dwarf_hasattr(&die, DW_AT_low_pc) || dwarf_hasattr(&die, DW_AT_ranges)))
			index_function(index, die);
}

struct prototypes *prototypes_from_dwarf(const struct code *code, const struct debug_search *search)
{
	struct dwarf_reader reader = { .prototypes = { find_prototype, free_reader },
				       .units = debug_file_open(code, search, NULL) };

	return index_units(reader, index_functions);
}
