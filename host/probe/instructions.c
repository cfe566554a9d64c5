#include "host/probe/instructions.h"

#include "x86/disasm.h"

#define MAX_FUNCTION_SIZE (256 * KIB)

GArray *instructions_list(struct guest_memory *memory, const struct code *code,
			  const struct function *function)
{
	uint64_t gva = function->address + code->region.bias;
	size_t size = function->end - function->address;
	g_autofree uint8_t *bytes = size <= MAX_FUNCTION_SIZE ? g_malloc(size) : NULL;

	if (!bytes || !paging_read(&memory->paging, gva, bytes, size))
		return NULL;
	return disasm((struct bytes){ bytes, size }, gva, false, NULL);
}

const char *instructions_check_offset(struct guest_memory *memory, const struct code *code,
				      const struct function *function, uint64_t offset)
{
	g_autoptr(GArray) listing = instructions_list(memory, code, function);

	if (offset >= function->end - function->address)
		return "the offset lies past the end of the function";
	for (guint i = 0; listing && i < listing->len; i++)
		if (g_array_index(listing, struct disasm_insn, i).address ==
		    function->address + code->region.bias + offset)
			return NULL;
	return listing ? "the offset lies inside an instruction; 'tprof-vm annotate' shows where "
			 "each starts" :
			 INSTRUCTIONS_UNREADABLE;
}

bool instructions_are_traceable(struct guest_memory *memory, uint64_t gva)
{
	struct insn insn = insn_read(&memory->paging, gva);

	if (insn_is_endbr(&insn))
		insn = insn_read(&memory->paging, gva + insn.size);
	return insn_is_ftrace_nop(&insn) || insn.bytes[0] == OPCODE_CALL;
}
