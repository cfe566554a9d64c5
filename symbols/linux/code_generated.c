/* Code that the kernel writes as it runs: BPF programs, ftrace trampolines and thunks. */
#include "symbols/linux/code_loaded.h"

#include "x86/insn.h"

/* The shorter of the two sizes that KSYM_NAME_LEN has had. BPF names are cut to fit it. */
#define BPF_NAME_SIZE 128
#define FTRACE_OPS_SAVE_REGS (1 << 2)

static struct code *single_function(enum code_kind kind, const char *group, const char *name,
				    uint64_t gva, uint64_t size)
{
	struct symtab *symtab = symtab_new();
	struct code *code;

	symtab_add_text(symtab, 0, size);
	symtab_add(symtab, 0, size, 't', name);
	symtab_finish(symtab);
	code = code_new(kind, group, symtab);
	code_place(code, gva, size);
	return code;
}

struct code *code_find_bpf(struct guest_memory *memory, uint64_t gva)
{
	struct guest_list list =
		guest_list_start(memory, VARIABLE_BPF_SYMBOLS, FIELD_BPF_LIST, FIELD_BPF_NAME);
	const uint64_t *fields = memory->layout->fields;

	while (guest_list_next(memory, &list)) {
		uint64_t symbol_gva = list.entry_gva;
		uint64_t start = guest_field(memory, symbol_gva, FIELD_BPF_START);
		uint64_t end = guest_field(memory, symbol_gva, FIELD_BPF_END);
		char name[BPF_NAME_SIZE];
		struct code *code;

		if (gva < start || gva >= end || end - start > CODE_MAX_SIZE ||
		    !paging_read_string(&memory->paging, symbol_gva + fields[FIELD_BPF_NAME], name,
					sizeof(name)))
			continue;
		code = single_function(CODE_BPF, "bpf", name, start, end - start);
		code->link_gva = list.link_gva;
		code_add_fingerprint(code, memory, symbol_gva + fields[FIELD_BPF_START],
				     sizeof(start));
		code_add_fingerprint(code, memory, symbol_gva + fields[FIELD_BPF_NAME],
				     strlen(name) + 1);
		return code;
	}
	return NULL;
}

struct code *code_find_trampoline(struct guest_memory *memory, uint64_t gva)
{
	struct guest_list list = guest_list_start(memory, VARIABLE_FTRACE_TRAMPOLINES,
						  FIELD_FTRACE_LIST, FIELD_FTRACE_TRAMPOLINE_SIZE);
	const struct layout *layout = memory->layout;

	while (guest_list_next(memory, &list)) {
		uint64_t ops_gva = list.entry_gva;
		uint64_t start = guest_field(memory, ops_gva, FIELD_FTRACE_TRAMPOLINE);
		uint64_t size = guest_field(memory, ops_gva, FIELD_FTRACE_TRAMPOLINE_SIZE);
		bool saves_regs =
			guest_field(memory, ops_gva, FIELD_FTRACE_FLAGS) & FTRACE_OPS_SAVE_REGS;
		struct code *code;

		if (gva < start || gva - start >= size || size > CODE_MAX_SIZE)
			continue;
		code = single_function(CODE_TRAMPOLINE, "ftrace", "ftrace_trampoline", start, size);
		code->link_gva = list.link_gva;
		code_add_fingerprint(code, memory,
				     ops_gva + layout->fields[FIELD_FTRACE_TRAMPOLINE],
				     sizeof(start));
		/* It is a copy of one of two functions, and unwinds by the original's rules. */
		code->region.orc = memory->kernel->orc;
		code->region.orc_bias =
			start - layout->variables[saves_regs ? VARIABLE_FTRACE_REGS_CALLER :
							       VARIABLE_FTRACE_CALLER];
		return code;
	}
	return NULL;
}

/*
 * Against Indirect Target Selection, its_allocate_thunk() fills pages with INT3, and puts
 * "jmp *%reg" in the upper half of each cache line.
 */
struct code *code_find_thunks(struct guest_memory *memory, uint64_t gva)
{
	const uint64_t page_gva = align_down(gva, GUEST_PAGE_SIZE);
	uint8_t lower_half[32];
	struct code *code;
	struct insn jump;

	memset(lower_half, OPCODE_INT3, sizeof(lower_half));
	if (!paging_holds(&memory->paging, page_gva, lower_half, sizeof(lower_half)))
		return NULL;
	jump = insn_read(&memory->paging, gva);
	if (insn_jump_register(&jump) == GPR_COUNT ||
	    !paging_holds(&memory->paging, gva + jump.size, lower_half, 1))
		return NULL;
	code = single_function(CODE_TRAMPOLINE, "its", "__x86_indirect_its_thunk", page_gva,
			       GUEST_PAGE_SIZE);
	code->region.thunks = true;
	code_add_fingerprint(code, memory, page_gva, sizeof(code->fingerprints->bytes));
	return code;
}
