#include "symbols/linux/layout.h"

#define FIELD_ROW(field, type, ...) [field] = { (type), { __VA_ARGS__ } },
#define VARIABLE_ROW(variable, name) [variable] = (name),

static const struct {
	const char *type;
	const char *paths[2];
} fields[FIELD_COUNT] = { LAYOUT_FIELDS(FIELD_ROW) };

static const char *const variable_names[VARIABLE_COUNT] = { LAYOUT_VARIABLES(VARIABLE_ROW) };

static void load_fields(struct layout *layout, struct types *types)
{
	uint64_t type = 0;

	for (size_t i = 0; i < FIELD_COUNT; i++) {
		if (i == 0 || strcmp(fields[i].type, fields[i - 1].type) != 0)
			type = types->find_struct(types, fields[i].type);
		layout->fields[i] = types_offset(types, type, fields[i].paths[0]);
		if (layout->fields[i] == LAYOUT_UNKNOWN && fields[i].paths[1])
			layout->fields[i] = types_offset(types, type, fields[i].paths[1]);
	}
}

static uint64_t find_variable(const struct kernel *kernel, struct types *types, const char *name,
			      bool percpu)
{
	const struct symbol *symbol = symtab_find(kernel->symtab, name);
	uint64_t address;

	if (symbol)
		return symbol->address;
	if (percpu && types && types->find_percpu && types->find_percpu(types, name, &address))
		return address + symtab_address(kernel->symtab, "__per_cpu_start");
	return LAYOUT_UNKNOWN;
}

static void load_variables(struct layout *layout, const struct kernel *kernel, struct types *types)
{
	uint64_t hot = find_variable(kernel, types, "pcpu_hot", true);

	for (size_t i = 0; i < VARIABLE_COUNT; i++)
		layout->variables[i] = find_variable(kernel, types, variable_names[i],
						     i <= VARIABLE_PREEMPT_COUNT);
	if (hot == LAYOUT_UNKNOWN)
		return;
	/* From 6.2 to 6.14 they share a struct, which always starts with these two. */
	if (!layout_has(layout, FIELD_HOT_CURRENT, FIELD_HOT_PREEMPT_COUNT)) {
		layout->fields[FIELD_HOT_CURRENT] = 0;
		layout->fields[FIELD_HOT_PREEMPT_COUNT] = 8;
	}
	layout->variables[VARIABLE_CURRENT] = hot + layout->fields[FIELD_HOT_CURRENT];
	layout->variables[VARIABLE_PREEMPT_COUNT] = hot + layout->fields[FIELD_HOT_PREEMPT_COUNT];
}

void layout_load(struct layout *layout, const struct kernel *kernel)
{
	struct types *types = types_from_btf(bytes_of(kernel->btf));

	memset(layout, 0xff, sizeof(*layout));
	layout->source = types ? "BTF" : NULL;
	if (!types && kernel->debug_path && (types = types_from_dwarf(kernel->debug_path)))
		layout->source = "DWARF";
	if (types)
		load_fields(layout, types);
	load_variables(layout, kernel, types);
	if (types)
		types->free(types);
}

bool layout_has(const struct layout *layout, enum field first, enum field last)
{
	for (unsigned field = first; field <= last; field++)
		if (layout->fields[field] == LAYOUT_UNKNOWN)
			return false;
	return true;
}

bool layout_hides_modules(const struct layout *layout, const struct kernel *kernel)
{
	return symtab_find(kernel->symtab, "do_init_module") &&
	       (!layout_has(layout, FIELD_MODULE_LIST, FIELD_MODULE_RODATA_SIZE) ||
		layout->variables[VARIABLE_MODULES] == LAYOUT_UNKNOWN);
}
