#include "symbols/debug/units.h"

#include <dwarf.h>

#include "base/sorted.h"

#define MAX_RANGES (8 * MIB)

struct unit_range {
	Dwarf_Addr start;
	Dwarf_Addr end;
	Dwarf_Off unit;
};

static int find_no_other_file(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
			      const char *file, const char *link, GElf_Word crc, char **found)
{
	return -1;
}

struct units *units_open(const char *path)
{
	static const Dwfl_Callbacks callbacks = {
		.find_debuginfo = find_no_other_file,
		.section_address = dwfl_offline_section_address,
	};
	OWNED(units) units = g_new0(struct units, 1);

	units->dwfl = path ? dwfl_begin(&callbacks) : NULL;
	units->module = units->dwfl ? dwfl_report_offline(units->dwfl, path, path, -1) : NULL;
	if (units->module && dwfl_report_end(units->dwfl, NULL, NULL) == 0)
		units->dwarf = dwfl_module_getdwarf(units->module, &units->bias);
	return units->dwarf ? g_steal_pointer(&units) : NULL;
}

void units_free(struct units *units)
{
	g_clear_pointer(&units->ranges, g_array_unref);
	dwfl_end(units->dwfl);
	g_free(units);
}

bool units_next(const struct units *units, Dwarf_Die *unit)
{
	Dwarf_CU *next;

	/* libdw clears @unit if its version is unknown, and the walk cannot go on from there. */
	return units &&
	       dwarf_get_units(units->dwarf, unit->cu, &next, NULL, NULL, unit, NULL) == 0 &&
	       unit->cu;
}

bool unit_next_child(Dwarf_Die *parent, Dwarf_Die *child)
{
	return (child->addr ? dwarf_siblingof(child, child) : dwarf_child(parent, child)) == 0;
}

static int compare_ranges(const void *left, const void *right)
{
	const struct unit_range *a = left, *b = right;

	return COMPARE(a->start, b->start);
}

/* libdw would go by .debug_aranges, which has no entry for what clang has compiled. */
static GArray *list_ranges(const struct units *units)
{
	GArray *ranges = g_array_new(false, false, sizeof(struct unit_range));

	for (Dwarf_Die unit = { 0 }; units_next(units, &unit);) {
		struct unit_range range = { .unit = dwarf_dieoffset(&unit) };
		ptrdiff_t next = 0;
		Dwarf_Addr base;

		while (ranges->len < MAX_RANGES &&
		       (next = dwarf_ranges(&unit, next, &base, &range.start, &range.end)) > 0)
			if (range.start < range.end)
				g_array_append_val(ranges, range);
	}
	g_array_sort(ranges, compare_ranges);
	return ranges;
}

static bool range_starts_by(const GArray *ranges, size_t index, uint64_t address)
{
	return g_array_index(ranges, struct unit_range, index).start <= address;
}

/*
 * The ranges of code that the linker dropped start at zero, and may overlap real code. So the range
 * that starts last is taken.
 */
bool units_find(struct units *units, Dwarf_Addr address, Dwarf_Die *unit)
{
	const struct unit_range *range;
	size_t count;

	units->ranges = units->ranges ?: list_ranges(units);
	count = sorted_count(units->ranges, address, range_starts_by);
	range = count ? &g_array_index(units->ranges, struct unit_range, count - 1) : NULL;
	return range && address < range->end && dwarf_offdie(units->dwarf, range->unit, unit);
}

Dwarf_Die unit_contents(Dwarf_Die *unit)
{
	Dwarf_Die split = { 0 };
	uint8_t type = 0;

	dwarf_cu_info(unit->cu, NULL, &type, NULL, &split, NULL, NULL, NULL);
	return type == DW_UT_skeleton && split.cu ? split : *unit;
}

const char *unit_split_name(Dwarf_Die *unit)
{
	return unit_string(unit, DW_AT_dwo_name) ?: unit_string(unit, DW_AT_GNU_dwo_name);
}

/* A unit without code has nothing inlined, so its file is not missed. */
bool unit_lacks_contents(Dwarf_Die *unit)
{
	return unit_split_name(unit) &&
	       (dwarf_hasattr(unit, DW_AT_high_pc) || dwarf_hasattr(unit, DW_AT_ranges)) &&
	       unit_contents(unit).cu == unit->cu;
}

size_t units_count_lacking(const struct units *units)
{
	size_t count = 0;

	for (Dwarf_Die unit = { 0 }; units_next(units, &unit);)
		count += unit_lacks_contents(&unit);
	return count;
}

const char *unit_string(Dwarf_Die *unit, unsigned attribute)
{
	Dwarf_Attribute found;

	return dwarf_formstring(dwarf_attr(unit, attribute, &found));
}

Dwarf_Word unit_number(Dwarf_Die *die, unsigned attribute)
{
	Dwarf_Attribute found;
	Dwarf_Word number = 0;

	dwarf_formudata(dwarf_attr(die, attribute, &found), &number);
	return number;
}

bool unit_type_of(Dwarf_Die *die, Dwarf_Die *type)
{
	Dwarf_Attribute attribute;

	return dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), type);
}

bool unit_is_composite(Dwarf_Die *type)
{
	return dwarf_tag(type) == DW_TAG_structure_type || dwarf_tag(type) == DW_TAG_union_type;
}
