#include "symbols/debug/prototypes.h"

#include <dwarf.h>

#include "symbols/debug/units.h"

struct dwarf_prototypes {
	struct prototypes prototypes;
	struct units *units;
	GHashTable *index; /* a function's name to the position in @dies, from 1 */
	GArray *dies;
};

static struct dwarf_prototypes *self(struct prototypes *prototypes)
{
	return (struct dwarf_prototypes *)prototypes;
}

static bool type_of(Dwarf_Die *die, Dwarf_Die *type)
{
	Dwarf_Attribute attribute;

	return dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), type);
}

static bool is_composite(Dwarf_Die *type)
{
	return dwarf_tag(type) == DW_TAG_structure_type || dwarf_tag(type) == DW_TAG_union_type;
}

static bool has_unaligned_member(Dwarf_Die *composite)
{
	Dwarf_Die member, type;
	Dwarf_Word size;

	for (int end = dwarf_child(composite, &member); !end;
	     end = dwarf_siblingof(&member, &member))
		if (type_of(&member, &type) && dwarf_peel_type(&type, &type) == 0 &&
		    !is_composite(&type) && dwarf_tag(&type) != DW_TAG_array_type &&
		    !dwarf_hasattr(&member, DW_AT_bit_size) &&
		    dwarf_aggregate_size(&type, &size) == 0 && size &&
		    unit_number(&member, DW_AT_data_member_location) % size)
			return true;
	return false;
}

static enum parameter_kind kind_of(Dwarf_Die *type)
{
	Dwarf_Word encoding = unit_number(type, DW_AT_encoding);

	if (is_composite(type))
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

	if (!type_of(die, &type))
		return parameter;
	if (dwarf_peel_type(&type, &type) != 0 || dwarf_aggregate_size(&type, &parameter.size) != 0)
		return (struct parameter){ .kind = PARAMETER_UNKNOWN };
	parameter.kind = kind_of(&type);
	parameter.is_unaligned = parameter.kind == PARAMETER_STRUCT && has_unaligned_member(&type);
	if (parameter.kind == PARAMETER_POINTER && type_of(&type, &target)) {
		parameter.target_is_const = dwarf_tag(&target) == DW_TAG_const_type;
		if (dwarf_peel_type(&target, &target) == 0)
			parameter.target = dwarf_diename(&target);
	}
	return parameter;
}

static bool find(struct prototypes *prototypes, const char *function, struct prototype *prototype)
{
	size_t position = GPOINTER_TO_SIZE(g_hash_table_lookup(self(prototypes)->index, function));
	Dwarf_Die *die, child;

	if (!position)
		return false;
	die = &g_array_index(self(prototypes)->dies, Dwarf_Die, position - 1);
	*prototype = (struct prototype){ .result = describe(die) };
	for (int end = dwarf_child(die, &child);
	     !end && prototype->count < PROTOTYPE_MAX_PARAMETERS;
	     end = dwarf_siblingof(&child, &child))
		if (dwarf_tag(&child) == DW_TAG_formal_parameter)
			prototype->parameters[prototype->count++] = describe(&child);
	/* clang says so where it has dropped an argument or the result. */
	return unit_number(die, DW_AT_calling_convention) != DW_CC_nocall;
}

static void free_prototypes(struct prototypes *prototypes)
{
	g_hash_table_unref(self(prototypes)->index);
	g_array_unref(self(prototypes)->dies);
	units_free(self(prototypes)->units);
	g_free(prototypes);
}

/* The copies of a function share an origin, which has the parameters in their order. */
static void index_function(struct dwarf_prototypes *prototypes, Dwarf_Die function)
{
	Dwarf_Attribute attribute;
	const char *name;
	size_t position;

	dwarf_formref_die(dwarf_attr(&function, DW_AT_abstract_origin, &attribute), &function);
	name = dwarf_diename(&function);
	if (!name)
		return;
	position = GPOINTER_TO_SIZE(g_hash_table_lookup(prototypes->index, name));
	if (position &&
	    g_array_index(prototypes->dies, Dwarf_Die, position - 1).addr == function.addr)
		return;
	g_array_append_val(prototypes->dies, function);
	prototypes_index(prototypes->index, name, prototypes->dies->len);
}

/* Rust has a convention of its own, and assembly has no types. */
static void index_unit(struct dwarf_prototypes *prototypes, Dwarf_Die *unit)
{
	Dwarf_Die die;

	if (dwarf_srclang(unit) == DW_LANG_Rust || dwarf_srclang(unit) == DW_LANG_Mips_Assembler)
		return;
	for (int end = dwarf_child(unit, &die); !end; end = dwarf_siblingof(&die, &die))
		if (dwarf_tag(&die) == DW_TAG_subprogram &&
		    (dwarf_hasattr(&die, DW_AT_low_pc) || dwarf_hasattr(&die, DW_AT_ranges)))
			index_function(prototypes, die);
}

struct prototypes *prototypes_from_dwarf(const struct code *code, const struct debug_search *search)
{
	struct units *units = debug_file_open(code, search, NULL);
	struct dwarf_prototypes *prototypes;

	if (!units)
		return NULL;
	prototypes = g_new(struct dwarf_prototypes, 1);
	*prototypes = (struct dwarf_prototypes){ { find, free_prototypes },
						 units,
						 g_hash_table_new(g_str_hash, g_str_equal),
						 g_array_new(false, false, sizeof(Dwarf_Die)) };
	for (Dwarf_Die unit = { 0 }; units_next(units, &unit);) {
		Dwarf_Die contents = unit_contents(&unit);

		index_unit(prototypes, &contents);
	}
	return &prototypes->prototypes;
}
