/* DWARF, through libdw, as a source of data_types.h. It knows each variable in each register. */
#include <dwarf.h>

#include "symbols/debug/data_types.h"
#include "symbols/debug/prototypes.h"
#include "symbols/debug/source.h"

#define MAX_REGISTER_USES 100000

/* A handle is the address of a DIE. */
struct dwarf_data {
	struct data_types types;
	struct source *source;
	GHashTable *structs, *variables; /* by name */
};

static struct dwarf_data *self(void *types)
{
	return types;
}

static uint64_t type_of(Dwarf_Die *die)
{
	Dwarf_Die type;

	return unit_type_of(die, &type) ? GPOINTER_TO_SIZE(type.addr) : 0;
}

static uint64_t find_struct(struct data_types *types, const char *name)
{
	return GPOINTER_TO_SIZE(g_hash_table_lookup(self(types)->structs, name));
}

static uint64_t find_variable(struct data_types *types, const char *name)
{
	return GPOINTER_TO_SIZE(g_hash_table_lookup(self(types)->variables, name));
}

/* The variable that takes the result says as much. */
static uint64_t find_result(struct data_types *types, const char *function)
{
	return 0;
}

static bool die_of(struct data_types *types, uint64_t handle, Dwarf_Die *die)
{
	return handle && dwarf_die_addr_die(source_units(self(types)->source)->dwarf,
					    GSIZE_TO_POINTER(handle), die);
}

/* A unit that only points to a struct need not define it. */
static bool resolve(struct data_types *types, uint64_t handle, Dwarf_Die *die)
{
	if (!die_of(types, handle, die) || dwarf_peel_type(die, die) != 0)
		return false;
	return !dwarf_hasattr(die, DW_AT_declaration) ||
	       (dwarf_diename(die) && die_of(types, find_struct(types, dwarf_diename(die)), die));
}

static struct shape shape_of(struct data_types *types, uint64_t handle)
{
	struct shape shape = { .kind = SHAPE_OTHER };
	Dwarf_Die given, die;

	if (!die_of(types, handle, &given) || !resolve(types, handle, &die) ||
	    dwarf_aggregate_size(&die, &shape.size) != 0)
		return (struct shape){ .kind = SHAPE_OTHER };
	if (unit_is_composite(&die)) {
		shape.kind = SHAPE_STRUCT;
		shape.name = dwarf_diename(&die) ?: dwarf_diename(&given);
	} else if (dwarf_tag(&die) == DW_TAG_array_type || dwarf_tag(&die) == DW_TAG_pointer_type) {
		shape.kind = dwarf_tag(&die) == DW_TAG_array_type ? SHAPE_ARRAY : SHAPE_POINTER;
		shape.target = type_of(&die);
	}
	return shape;
}

/* Before version 5, GCC counts a bit field's offset from the top of its word. */
static uint64_t first_bit_of(Dwarf_Die *member)
{
	uint64_t first = 8 * unit_number(member, DW_AT_data_member_location) +
			 unit_number(member, DW_AT_data_bit_offset);

	if (!dwarf_hasattr(member, DW_AT_bit_offset))
		return first;
	return first + 8 * unit_number(member, DW_AT_byte_size) -
	       unit_number(member, DW_AT_bit_offset) - unit_number(member, DW_AT_bit_size);
}

static bool next_member(struct data_types *types, uint64_t handle, struct member *member)
{
	Dwarf_Die composite = { 0 }, die = { 0 };

	if (member->position ? !die_of(types, member->position, &die) :
			       !resolve(types, handle, &composite))
		return false;
	while (unit_next_child(&composite, &die)) {
		if (dwarf_tag(&die) != DW_TAG_member)
			continue;
		*member = (struct member){ GPOINTER_TO_SIZE(die.addr), dwarf_diename(&die),
					   type_of(&die), first_bit_of(&die),
					   unit_number(&die, DW_AT_bit_size) };
		return true;
	}
	return false;
}

struct function_walk {
	Dwarf_Addr start, end;
	GArray *uses;
};

/* A location that is not a list holds in all of the variable's scope. */
static void add_locations(const struct function_walk *walk, Dwarf_Die *variable, Dwarf_Die *scope)
{
	Dwarf_Addr base, start, end;
	Dwarf_Attribute location;
	Dwarf_Op *operations;
	ptrdiff_t next = 0;
	size_t count;

	while (walk->uses->len < MAX_REGISTER_USES &&
	       (next = dwarf_getlocations(dwarf_attr(variable, DW_AT_location, &location), next,
					  &base, &start, &end, &operations, &count)) > 0) {
		if (count != 1 || (unsigned)(operations->atom - DW_OP_reg0) >= GPR_COUNT ||
		    (end == (Dwarf_Addr)-1 && dwarf_ranges(scope, 0, &base, &start, &end) <= 0) ||
		    end <= walk->start || start >= walk->end)
			continue;
		g_array_append_vals(
			walk->uses,
			&(struct register_use){
				MAX(start, walk->start) - walk->start, end - walk->start,
				gpr_of_dwarf(operations->atom - DW_OP_reg0), type_of(variable) },
			1);
	}
}

static void walk_scope(const struct function_walk *walk, Dwarf_Die *scope, unsigned depth)
{
	for (Dwarf_Die die = { 0 }; depth < SOURCE_MAX_INLINED && unit_next_child(scope, &die);) {
		int tag = dwarf_tag(&die);

		if (tag == DW_TAG_variable || tag == DW_TAG_formal_parameter)
			add_locations(walk, &die, scope);
		else if (tag == DW_TAG_lexical_block || tag == DW_TAG_inlined_subroutine)
			walk_scope(walk, &die, depth + 1);
	}
}

static void list_registers(struct data_types *types, const struct function *function, GArray *uses)
{
	struct function_walk walk = { .uses = uses };
	Dwarf_Die die;

	if (!source_find_function(self(types)->source, function->address, &die, &walk.start))
		return;
	walk.end = walk.start + (function->end - function->address);
	walk_scope(&walk, &die, 0);
}

static void free_data(void *types)
{
	g_hash_table_unref(self(types)->structs);
	g_hash_table_unref(self(types)->variables);
	source_free(self(types)->source);
	g_free(types);
}

/* Each unit has its own copy of a struct. Those of one name and size are taken for the same. */
static void index_struct(struct dwarf_data *data, Dwarf_Die *die, const char *name)
{
	Dwarf_Die first;
	void *handle;

	if (!g_hash_table_lookup_extended(data->structs, name, NULL, &handle))
		g_hash_table_insert(data->structs, (char *)name, die->addr);
	else if (die_of(&data->types, GPOINTER_TO_SIZE(handle), &first) &&
		 dwarf_bytesize(&first) != dwarf_bytesize(die))
		g_hash_table_insert(data->structs, (char *)name, NULL);
}

static void index_unit(struct dwarf_data *data, Dwarf_Die unit)
{
	for (Dwarf_Die die = { 0 }; unit_next_child(&unit, &die);) {
		int tag = dwarf_tag(&die);
		bool is_struct =
			tag == DW_TAG_structure_type && !dwarf_hasattr(&die, DW_AT_declaration);
		bool is_variable = tag == DW_TAG_variable && dwarf_hasattr(&die, DW_AT_location);
		const char *name = is_struct || is_variable ? dwarf_diename(&die) : NULL;

		if (name && is_struct)
			index_struct(data, &die, name);
		else if (name)
			prototypes_index(data->variables, name, type_of(&die));
	}
}

struct data_types *data_types_from_dwarf(const struct code *code, const struct debug_search *search)
{
	struct source *source = source_open(code, search);
	struct dwarf_data *data;

	if (!source)
		return NULL;
	data = g_new(struct dwarf_data, 1);
	*data = (struct dwarf_data){
		{ shape_of, next_member, find_struct, find_variable, find_result, list_registers,
		  free_data },
		source,
		g_hash_table_new(g_str_hash, g_str_equal),
		g_hash_table_new(g_str_hash, g_str_equal),
	};
	for (Dwarf_Die unit = { 0 }; units_next(source_units(source), &unit);)
		index_unit(data, unit_contents(&unit));
	return &data->types;
}
