/* Loaded modules, read from the guest's own list: text, symbols, ORC table and build id. */
#include "symbols/linux/code_loaded.h"

#define MODULE_NAME_SIZE 56
#define MAX_MODULE_SYMBOLS (256 * 1024)
#define MAX_MODULE_NAME_BYTES (16 * MIB)
#define MAX_MODULE_ORC_ENTRIES MIB
#define MAX_RODATA_SEARCHED (16 * MIB)
#define MAX_MODULE_BTF_SIZE (64 * MIB)

/* The text that stays, and the text that is freed once the module's init function returns. */
static const struct text_part {
	enum field base;
	enum field size;
} parts[] = {
	{ FIELD_MODULE_TEXT, FIELD_MODULE_TEXT_SIZE },
	{ FIELD_MODULE_INIT_TEXT, FIELD_MODULE_INIT_TEXT_SIZE },
};

static uint8_t *copy_out(struct guest_memory *memory, uint64_t gva, size_t size)
{
	g_autofree uint8_t *copy = g_malloc(size);

	return paging_read(&memory->paging, gva, copy, size) ? g_steal_pointer(&copy) : NULL;
}

/* These aliases are marked as local, so that the function's own name is preferred. */
static bool is_entry_alias(const char *name)
{
	return strcmp(name, "init_module") == 0 || strcmp(name, "cleanup_module") == 0;
}

static struct symtab *read_symbols(struct guest_memory *memory, uint64_t module_gva,
				   uint64_t text_gva, uint64_t text_size)
{
	uint64_t kallsyms = guest_field(memory, module_gva, FIELD_MODULE_KALLSYMS);
	uint64_t symbols = guest_field(memory, kallsyms, FIELD_KALLSYMS_SYMBOLS);
	uint64_t strings = guest_field(memory, kallsyms, FIELD_KALLSYMS_STRINGS);
	uint32_t count = (uint32_t)guest_field(memory, kallsyms, FIELD_KALLSYMS_COUNT);
	struct symtab *symtab = symtab_new();

	symtab_add_text(symtab, 0, text_size);
	for (uint64_t i = 0; i < MIN(count, MAX_MODULE_SYMBOLS); i++) {
		char name[KSYM_NAME_SIZE];
		Elf64_Sym symbol;

		if (symtab->names->len > MAX_MODULE_NAME_BYTES ||
		    !paging_read(&memory->paging, symbols + i * sizeof(symbol), &symbol,
				 sizeof(symbol)))
			break;
		/* Some versions keep nm's letter in st_size or st_info, so neither is used. */
		if (symbol.st_value - text_gva < text_size && symbol.st_shndx != SHN_UNDEF &&
		    paging_read_string(&memory->paging, strings + symbol.st_name, name,
				       sizeof(name)) &&
		    name[0] && name[0] != '.')
			symtab_add(symtab, symbol.st_value - text_gva, 0,
				   is_entry_alias(name) ? 't' : 'T', name);
	}
	symtab_finish(symtab);
	return symtab;
}

void code_load_orc(struct code *code, struct guest_memory *memory, uint64_t ips_gva,
		   uint64_t entries_gva, uint64_t count)
{
	g_autofree uint8_t *ips = NULL;
	g_autofree uint8_t *entries = NULL;

	if (!memory->kernel->orc)
		return;
	if (count && count <= MAX_MODULE_ORC_ENTRIES) {
		ips = copy_out(memory, ips_gva, count * ORC_IP_SIZE);
		entries = copy_out(memory, entries_gva, count * ORC_ENTRY_SIZE);
	}
	if (ips && entries)
		code->owned_orc = orc_table_load((struct bytes){ ips, count * ORC_IP_SIZE },
						 (struct bytes){ entries, count * ORC_ENTRY_SIZE },
						 ips_gva, memory->kernel->orc_layout, NULL);
	/*
	 * In a kernel with ORC, BP is no frame pointer, and following it would invent callers. So a
	 * module without a table gets the kernel's, which has no rule for it and ends the stack.
	 */
	code->region.orc = code->owned_orc ?: memory->kernel->orc;
	code->region.orc_bias = code->owned_orc ? 0 : code->region.start_gva;
}

void code_load_build_id(struct code *code, struct guest_memory *memory, uint64_t gva, uint64_t size)
{
	struct bytes rodata = { .size = MIN(size, MAX_RODATA_SEARCHED) };
	g_autofree uint8_t *copy = copy_out(memory, gva, rodata.size);
	struct bytes id;

	rodata.data = copy;
	id = elf_find_build_id(rodata);
	if (!id.size)
		return;
	code->build_id = elf_build_id_string(id);
	code_add_fingerprint(code, memory, gva + (uint64_t)(id.data - copy), id.size);
}

static struct code *read_module(struct guest_memory *memory, uint64_t module_gva,
				const struct text_part *part, uint64_t text_gva, uint64_t text_size)
{
	const uint64_t *fields = memory->layout->fields;
	char name[MODULE_NAME_SIZE];
	struct code *code;

	if (!paging_read_string(&memory->paging, module_gva + fields[FIELD_MODULE_NAME], name,
				sizeof(name)))
		return NULL;
	code = code_new(CODE_MODULE, name, read_symbols(memory, module_gva, text_gva, text_size));
	code_place(code, text_gva, text_size);
	code->link_gva = module_gva + fields[FIELD_MODULE_LIST];
	code_add_fingerprint(code, memory, module_gva + fields[FIELD_MODULE_NAME],
			     strlen(name) + 1);
	code_add_fingerprint(code, memory, module_gva + fields[part->base], sizeof(text_gva));
	code_load_build_id(code, memory, guest_field(memory, module_gva, FIELD_MODULE_RODATA),
			   (uint32_t)guest_field(memory, module_gva, FIELD_MODULE_RODATA_SIZE));
	code_load_orc(code, memory, guest_field(memory, module_gva, FIELD_MODULE_ORC_IPS),
		      guest_field(memory, module_gva, FIELD_MODULE_ORC_ENTRIES),
		      (uint32_t)guest_field(memory, module_gva, FIELD_MODULE_ORC_COUNT));
	return code;
}

static struct guest_list module_list(const struct guest_memory *memory)
{
	return guest_list_start(memory, VARIABLE_MODULES, FIELD_MODULE_LIST,
				FIELD_MODULE_RODATA_SIZE);
}

struct code *code_find_module(struct guest_memory *memory, uint64_t gva)
{
	for (struct guest_list list = module_list(memory); guest_list_next(memory, &list);) {
		for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
			uint64_t base = guest_field(memory, list.entry_gva, parts[i].base);
			uint32_t size =
				(uint32_t)guest_field(memory, list.entry_gva, parts[i].size);

			if (gva >= base && gva - base < size && size <= CODE_MAX_SIZE)
				return read_module(memory, list.entry_gva, &parts[i], base, size);
		}
	}
	return NULL;
}

GArray *code_list_modules(struct guest_memory *memory)
{
	GArray *addresses = g_array_new(false, false, sizeof(uint64_t));

	for (struct guest_list list = module_list(memory); guest_list_next(memory, &list);) {
		for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
			uint64_t base = guest_field(memory, list.entry_gva, parts[i].base);

			if (gva_is_kernel(base))
				g_array_append_val(addresses, base);
		}
	}
	return addresses;
}

/* The address of the module's struct btf, or 0. */
static uint64_t find_module_btf(const struct code *module, struct guest_memory *memory)
{
	uint64_t module_gva = module->link_gva - memory->layout->fields[FIELD_MODULE_LIST];
	struct guest_list list = guest_list_start(memory, VARIABLE_BTF_MODULES,
						  FIELD_BTF_MODULE_LIST, FIELD_BTF_SIZE);

	while (guest_list_next(memory, &list))
		if (guest_field(memory, list.entry_gva, FIELD_BTF_MODULE_MODULE) == module_gva)
			return guest_field(memory, list.entry_gva, FIELD_BTF_MODULE_BTF);
	return 0;
}

GBytes *code_read_module_btf(const struct code *module, struct guest_memory *memory)
{
	uint64_t btf_gva = find_module_btf(module, memory);
	uint32_t size = (uint32_t)guest_field(memory, btf_gva, FIELD_BTF_SIZE);
	uint8_t *data =
		size && size <= MAX_MODULE_BTF_SIZE ?
			copy_out(memory, guest_field(memory, btf_gva, FIELD_BTF_DATA), size) :
			NULL;

	return data ? g_bytes_new_take(data, size) : NULL;
}

static bool find_variable(struct guest_memory *memory, uint64_t module_gva, uint64_t gva,
			  struct variable_at *variable)
{
	uint64_t kallsyms = guest_field(memory, module_gva, FIELD_MODULE_KALLSYMS);
	uint64_t symbols = guest_field(memory, kallsyms, FIELD_KALLSYMS_SYMBOLS);
	uint64_t strings = guest_field(memory, kallsyms, FIELD_KALLSYMS_STRINGS);
	uint32_t count = (uint32_t)guest_field(memory, kallsyms, FIELD_KALLSYMS_COUNT);
	Elf64_Sym symbol;

	for (uint64_t i = 0;
	     i < MIN(count, MAX_MODULE_SYMBOLS) &&
	     paging_read(&memory->paging, symbols + i * sizeof(symbol), &symbol, sizeof(symbol));
	     i++) {
		if (gva - symbol.st_value >= symbol.st_size ||
		    !paging_read_string(&memory->paging, strings + symbol.st_name, variable->name,
					sizeof(variable->name)))
			continue;
		variable->offset = gva - symbol.st_value;
		variable->module_text_gva = guest_field(memory, module_gva, FIELD_MODULE_TEXT);
		return true;
	}
	return false;
}

bool code_find_module_variable(struct guest_memory *memory, uint64_t gva,
			       struct variable_at *variable)
{
	struct guest_list list = module_list(memory);

	/* Modules lie above the kernel. */
	while (gva >= memory->kernel->end + memory->slide && guest_list_next(memory, &list))
		if (find_variable(memory, list.entry_gva, gva, variable))
			return true;
	return false;
}
