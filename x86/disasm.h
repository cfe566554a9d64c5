/* Disassembly through Capstone, in the AT&T syntax of the kernel's own tools. */
#pragma once

#include "x86/insn.h"

struct disasm_insn {
	uint64_t address;
	unsigned size;
	char text[200];
	bool is_known;
	enum insn_kind kind; /* only for 64-bit code */
	bool is_jump;
	uint64_t target; /* of a direct jump or call; else 0 */
};

/* An array of struct disasm_insn. A byte that starts no instruction is one of its own. */
GArray *disasm(struct bytes code, uint64_t address, bool is_32bit, GError **error);
