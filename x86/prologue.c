#include "x86/prologue.h"

#include "x86/insn.h"

/* Room for ENDBR64, a tracing site, and what a compiler or the BPF JIT puts before the push. */
#define PROLOGUE_WINDOW 40
#define GO_PROLOGUE_WINDOW 64 /* it checks the size of the stack first */

#define MAX_TRAMPOLINE_SIZE 256

/*
 * A kernel with frame pointers has a prologue that sets one up in every few hundred bytes of code.
 * Debian's kernels, which have none, have one in over 6,000.
 */
#define MAX_BYTES_PER_PROLOGUE 2500

/*
 * A BPF trampoline that has called the traced function itself ends with "leave; add $8, %rsp", and
 * so returns straight to that function's caller.
 */
static bool skips_frame(struct paging *paging, uint64_t gva)
{
	static const uint8_t leave_and_add[] = { OPCODE_LEAVE, 0x48, 0x83, 0xc4, 8 };

	return paging_holds(paging, gva - 1, leave_and_add, sizeof(leave_and_add)) ||
	       paging_holds(paging, gva - sizeof(leave_and_add), leave_and_add,
			    sizeof(leave_and_add));
}

static bool leaves_function(struct paging *paging, uint64_t gva)
{
	uint8_t code[2];

	if (!paging_read(paging, gva - 1, code, sizeof(code)))
		return false;
	if (code[1] == OPCODE_RET || skips_frame(paging, gva))
		return true;
	/* A tail call, or a jump to a return thunk. */
	return (code[0] == OPCODE_POP_BP || code[0] == OPCODE_LEAVE) &&
	       (code[1] == OPCODE_JMP || code[1] == OPCODE_JMP_SHORT);
}

/* "push %rbp; mov %rsp, %rbp". Java's assembler takes the second encoding, and i386 has no REX. */
static bool is_prologue(struct paging *paging, uint64_t gva)
{
	uint8_t code[4];
	const uint8_t *mov;

	if (!paging_read(paging, gva, code, sizeof(code)) || code[0] != OPCODE_PUSH_BP)
		return false;
	mov = code + 1 + (code[1] == 0x48);
	return memcmp(mov, "\x89\xe5", 2) == 0 || memcmp(mov, "\x8b\xec", 2) == 0;
}

/* Up to 1.20, Go makes room first, and then has "mov %rbp, N(%rsp); lea N(%rsp), %rbp". */
static bool is_past_go_prologue(struct paging *paging, uint64_t function_gva, uint64_t gva)
{
	static const struct {
		uint8_t modrm, size;
	} forms[] = { { 0x2c, 4 }, { 0x6c, 5 }, { 0xac, 8 } };
	uint8_t buffer[GO_PROLOGUE_WINDOW];
	struct bytes code = { buffer, MIN(gva - function_gva, sizeof(buffer)) };

	if (gva_is_kernel(gva) || !paging_read(paging, function_gva, buffer, code.size))
		return false;
	for (size_t at = 0; at < code.size; at++) {
		for (size_t i = 0; buffer[at] == 0x48 && i < G_N_ELEMENTS(forms); i++) {
			const uint8_t mov[] = { 0x48, 0x89, forms[i].modrm, 0x24 };
			const uint8_t lea[] = { 0x48, 0x8d, forms[i].modrm, 0x24 };

			if (bytes_match(code, at, mov, sizeof(mov)) &&
			    bytes_match(code, at + forms[i].size, lea, sizeof(lea)))
				return true;
		}
	}
	return false;
}

bool prologue_starts_before(struct paging *paging, uint64_t start_gva, uint64_t end_gva)
{
	for (uint64_t gva = start_gva; gva < end_gva && gva - start_gva < PROLOGUE_WINDOW; gva++)
		if (is_prologue(paging, gva))
			return true;
	return false;
}

enum prologue_state prologue_state_at(struct paging *paging, uint64_t function_gva, uint64_t gva)
{
	static const uint8_t mov_sp_to_bp[] = { 0x48, 0x89, 0xe5 };
	uint8_t code[PROLOGUE_WINDOW];
	const uint8_t *mov, *push;

	if (gva <= function_gva || leaves_function(paging, gva))
		return PROLOGUE_AT_SP;
	if (!function_gva && is_prologue(paging, gva))
		return PROLOGUE_AT_SP;
	if (!function_gva && is_prologue(paging, gva - 1))
		return PROLOGUE_PUSHED;
	if (function_gva && is_past_go_prologue(paging, function_gva, gva))
		return PROLOGUE_BUILT;
	if (!function_gva || !paging_read(paging, function_gva, code, sizeof(code)))
		return PROLOGUE_UNKNOWN;
	mov = memmem(code, sizeof(code), mov_sp_to_bp, sizeof(mov_sp_to_bp));
	/* The same on i386, whose code lies below 4 GiB. */
	if (!mov && gva <= UINT32_MAX)
		mov = memmem(code, sizeof(code), mov_sp_to_bp + 1, sizeof(mov_sp_to_bp) - 1);
	push = mov ? memrchr(code, OPCODE_PUSH_BP, (size_t)(mov - code)) : NULL;
	/* A uprobe has taken the place of the push. */
	if (!push && mov && mov > code && mov[-1] == OPCODE_INT3)
		push = mov - 1;
	if (!push)
		return PROLOGUE_UNKNOWN;
	if (gva <= function_gva + (uint64_t)(push - code))
		return PROLOGUE_AT_SP;
	if (gva <= function_gva + (uint64_t)(mov - code))
		return PROLOGUE_PUSHED;
	return PROLOGUE_BUILT;
}

bool prologue_is_usual(struct bytes text)
{
	static const uint8_t prologue[] = { OPCODE_PUSH_BP, 0x48, 0x89, 0xe5 };
	size_t count = 0;

	for (size_t at = 0; at < text.size; at++)
		count += bytes_match(text, at, prologue, sizeof(prologue));
	return count >= text.size / MAX_BYTES_PER_PROLOGUE;
}

/* Adds what @insn pushes to @depth. False if it is none of the instructions of a trampoline. */
static bool add_pushed(const struct insn *insn, int64_t *depth)
{
	const uint8_t add_to_sp = 0xc4, sub_from_sp = 0xec;

	switch (insn->opcode) {
	case 0x50 ... 0x57: /* push of a register, a constant or the flags */
	case 0x68:
	case 0x6a:
	case 0x9c:
		*depth += 8;
		return true;
	case 0x58 ... 0x5f: /* pop */
	case 0x9d:
		*depth -= 8;
		return true;
	case 0x81: /* arithmetic with a constant */
	case 0x83:
		if (insn->operand != INSN_REGISTER || insn->rm != GPR_SP)
			return true;
		*depth += insn->modrm == add_to_sp ? -insn->immediate : insn->immediate;
		return insn->modrm == add_to_sp || insn->modrm == sub_from_sp;
	case OPCODE_CALL: /* one that only skips an INT3 never returns */
		*depth += insn->immediate == 1 ? 8 : 0;
		return true;
	case OPCODE_STORE:
	case OPCODE_LOAD:
	case OPCODE_INT3:
	case 0x8d:		/* lea */
	case 0x90:		/* nop */
	case 0xc1:		/* a shift, which counts the depth of calls against Retbleed */
	case 0xc7:		/* mov of a constant */
	case 0x0f05:		/* syscall */
	case 0x0f1e ... 0x0f1f: /* endbr, nop */
		return true;
	default:
		return false;
	}
}

bool prologue_stack_depth(struct paging *paging, uint64_t start_gva, uint64_t gva, uint64_t *depth)
{
	uint64_t at = start_gva;
	int64_t pushed = 0;

	if (gva - start_gva > MAX_TRAMPOLINE_SIZE)
		return false;
	while (at < gva) {
		struct insn insn = insn_read(paging, at);

		if (!insn.size || !add_pushed(&insn, &pushed))
			return false;
		at += insn.size;
	}
	*depth = (uint64_t)pushed;
	return at == gva && pushed >= 0;
}
