#include "symbols/linux/data_place.h"

#include <inttypes.h>

#define MAX_CPUS 8192
#define STRUCT_PAGES_SIZE (1ULL << 40)
#define DIRECT_MAP_ALIGN GIB

/* A task's stack is aligned to its size, which KASAN doubles, and has this in its lowest word. */
#define THREAD_SIZE (16 * KIB)
#define STACK_END_MAGIC 0x57ac6e9d

static bool find_symbol(const struct kernel *kernel, uint64_t address, struct variable_at *variable)
{
	const struct symbol *symbol = symtab_data_at(kernel->symtab, address);

	if (!symbol)
		return false;
	g_strlcpy(variable->name, symtab_name(kernel->symtab, symbol), sizeof(variable->name));
	variable->offset = address - symbol->address;
	variable->module_text_gva = 0;
	return true;
}

bool data_place_find_variable(struct guest_memory *memory, uint64_t gva, bool is_percpu,
			      struct variable_at *variable)
{
	const struct kernel *kernel = memory->kernel;
	uint64_t address = gva_is_kernel(gva) ? gva - memory->slide : gva;

	if (is_percpu)
		return address >= memory->layout->variables[VARIABLE_PERCPU_START] &&
		       address < memory->layout->variables[VARIABLE_PERCPU_END] &&
		       find_symbol(kernel, address, variable);
	if (address >= kernel->start && address < kernel->end)
		return find_symbol(kernel, address, variable);
	return code_find_module_variable(memory, gva, variable);
}

/* Only in each CPU's first chunk, which has the variables and the earliest allocations. */
static enum place_kind find_percpu(struct guest_memory *memory, uint64_t gva,
				   struct data_place *place)
{
	uint64_t start = guest_variable(memory, VARIABLE_PERCPU_START);
	uint64_t bases_gva = guest_variable(memory, VARIABLE_PERCPU_BASES);
	uint32_t cpus = paging_u32(&memory->paging, guest_variable(memory, VARIABLE_CPU_COUNT));
	uint32_t size = paging_u32(&memory->paging, guest_variable(memory, VARIABLE_PERCPU_SIZE));

	for (uint64_t cpu = 0; cpu < MIN(cpus, MAX_CPUS); cpu++) {
		uint64_t own =
			gva - paging_u64(&memory->paging, bases_gva + cpu * sizeof(uint64_t));

		if (own - start >= size)
			continue;
		if (data_place_find_variable(memory, own, true, &place->variable))
			return PLACE_PERCPU_VARIABLE;
		place->offset = own - start;
		return PLACE_PERCPU;
	}
	return PLACE_UNKNOWN;
}

/* The stacks of interrupts have no mark, and are known only near the stack pointer. */
static bool is_on_stack(struct guest_memory *memory, uint64_t gva, uint64_t sp_gva)
{
	return paging_u64(&memory->paging, align_down(gva, THREAD_SIZE)) == STACK_END_MAGIC ||
	       (gva - sp_gva + sizeof(uint64_t)) / GUEST_PAGE_SIZE == 0;
}

static enum place_kind classify(struct guest_memory *memory, uint64_t gva, uint64_t sp_gva,
				struct data_place *place)
{
	enum place_kind kind;
	bool is_direct;
	uint64_t gpa;

	if (!gva_is_kernel(gva) || !paging_translate(&memory->paging, gva, &gpa))
		return PLACE_UNKNOWN;
	if (data_place_find_variable(memory, gva, false, &place->variable))
		return PLACE_VARIABLE;
	if (gva >= memory->kernel->start)
		return PLACE_UNKNOWN;
	if (gva - pages_base(memory) < STRUCT_PAGES_SIZE)
		return PLACE_STRUCT_PAGE;
	is_direct = (gva - gpa) % DIRECT_MAP_ALIGN == 0;
	if (is_direct && slab_find(memory, gva, gpa, &place->object))
		return PLACE_SLAB;
	if ((kind = find_percpu(memory, gva, place)))
		return kind;
	if (is_on_stack(memory, gva, sp_gva))
		return PLACE_STACK;
	/* Without these, what looks like a plain page may be a slab or a per-CPU variable. */
	if (!layout_has(memory->layout, FIELD_SLABS_NAME, FIELD_SLABS_STRIDE) ||
	    !guest_has_variable(memory, VARIABLE_PERCPU_BASES))
		return PLACE_UNKNOWN;
	return is_direct ? PLACE_PAGE : PLACE_VMALLOC;
}

void data_place_find(struct guest_memory *memory, uint64_t gva, uint64_t sp_gva,
		     struct data_place *place)
{
	place->offset = gva % GUEST_PAGE_SIZE;
	place->kind = classify(memory, gva, sp_gva, place);
	if (place->kind == PLACE_VARIABLE || place->kind == PLACE_PERCPU_VARIABLE)
		place->offset = place->variable.offset;
	else if (place->kind == PLACE_SLAB)
		place->offset = gva - place->object.gva;
	else if (place->kind == PLACE_STRUCT_PAGE)
		place->offset = gva % STRUCT_PAGE_SIZE;
}

void data_place_append(GString *out, const struct data_place *place)
{
	static const char *const names[] = {
		[PLACE_UNKNOWN] = "",
		[PLACE_VARIABLE] = "",
		[PLACE_PERCPU_VARIABLE] = "percpu:",
		[PLACE_PERCPU] = "[percpu]",
		[PLACE_SLAB] = "slab:",
		[PLACE_STACK] = "[stack]",
		[PLACE_STRUCT_PAGE] = "[vmemmap]",
		[PLACE_PAGE] = "[page]",
		[PLACE_VMALLOC] = "[vmalloc]",
	};
	const struct slab_object *object = &place->object;

	g_string_append(out, names[place->kind]);
	if (place->kind == PLACE_VARIABLE || place->kind == PLACE_PERCPU_VARIABLE)
		g_string_append(out, place->variable.name);
	if (place->kind == PLACE_SLAB)
		g_string_append_printf(out, "%s%s", object->cache_name,
				       object->is_merged ? "(merged)" : "");
	if (place->kind != PLACE_UNKNOWN && place->kind != PLACE_STACK)
		g_string_append_printf(out, "+0x%" PRIx64, place->offset);
}
