#include "x86/insn.h"

enum opcode {
	OP_TWO_BYTE = 0x0f,
	OP_PUSH_BP = 0x55,
	OP_POP_BP = 0x5d,
	OP_RET = 0xc3,
	OP_LEAVE = 0xc9,
	OP_IRET = 0xcf,
	OP_CALL = 0xe8,
	OP_JMP = 0xe9,
	OP_JMP_SHORT = 0xeb,
	OP_HLT = 0xf4,
	OP_STI = 0xfb,
	OP_GROUP_5 = 0xff,
};

/* The operations of group 5, in the middle bits of the ModRM byte. */
#define GROUP_5_CALL 2
#define GROUP_5_JMP 4

/* Room for ENDBR64, a tracing site, and what a compiler or the BPF JIT puts before the push. */
#define PROLOGUE_WINDOW 40

static unsigned modrm_operation(uint8_t modrm)
{
	return (modrm >> 3) & 7;
}

/* The size of an instruction with a one-byte opcode and no immediate. */
static unsigned modrm_insn_size(uint8_t modrm, uint8_t sib)
{
	unsigned mode = modrm >> 6, has_sib = mode != 3 && (modrm & 7) == 4;
	unsigned base = (has_sib ? sib : modrm) & 7;

	if (mode == 2 || (mode == 0 && base == 5))
		return 6 + has_sib;
	return 2 + has_sib + (mode == 1);
}

bool insn_follows_halt(struct paging *paging, uint64_t gva)
{
	return paging_holds(paging, gva - 1, &(uint8_t){ OP_HLT }, 1);
}

bool insn_follows_call(struct paging *paging, uint64_t gva)
{
	uint8_t code[8] = { 0 };
	const unsigned end = 7;

	if (!paging_read(paging, gva - end, code, end))
		return false;
	if (code[end - 5] == OP_CALL)
		return true;
	for (unsigned size = 2; size <= end; size++) {
		const uint8_t *insn = &code[end - size];

		if (insn[0] == OP_GROUP_5 && modrm_operation(insn[1]) == GROUP_5_CALL &&
		    modrm_insn_size(insn[1], insn[2]) == size)
			return true;
	}
	return false;
}

uint64_t insn_stuffing_loop(struct paging *paging, uint64_t gva)
{
	/*
	 * Two calls, each over an INT3, and then "add $16, %rsp". A DEC and a JNZ close the loop.
	 */
	static const char body[] = "\xe8\1\0\0\0\xcc\xe8\1\0\0\0\xcc\x48\x83\xc4\x10";
	enum {
		BODY_SIZE = sizeof(body) - 1,
		LOOP_SIZE = BODY_SIZE + 5
	};
	uint8_t code[LOOP_SIZE + BODY_SIZE];

	if (!paging_read(paging, gva - LOOP_SIZE, code, sizeof(code)))
		return 0;
	/* Every sample comes here, and memmem() takes longer to set up than this does to finish. */
	for (const uint8_t *at = code;
	     (at = memchr(at, OP_CALL, (size_t)(code + LOOP_SIZE + 1 - at))); at++)
		if (memcmp(at, body, BODY_SIZE) == 0)
			return gva - LOOP_SIZE + (uint64_t)(at - code);
	return 0;
}

static bool leaves_function(struct paging *paging, uint64_t gva)
{
	uint8_t code[2];

	if (!paging_read(paging, gva - 1, code, sizeof(code)))
		return false;
	if (code[1] == OP_RET)
		return true;
	/* A tail call, or a jump to a return thunk. */
	return (code[0] == OP_POP_BP || code[0] == OP_LEAVE) &&
	       (code[1] == OP_JMP || code[1] == OP_JMP_SHORT);
}

enum insn_frame insn_frame_state(struct paging *paging, uint64_t function_gva, uint64_t gva)
{
	static const uint8_t mov_sp_to_bp[] = { 0x48, 0x89, 0xe5 };
	uint8_t code[PROLOGUE_WINDOW];
	const uint8_t *mov, *push;

	if (gva == function_gva || leaves_function(paging, gva))
		return INSN_FRAME_AT_SP;
	if (!function_gva || !paging_read(paging, function_gva, code, sizeof(code)))
		return INSN_FRAME_UNKNOWN;
	mov = memmem(code, sizeof(code), mov_sp_to_bp, sizeof(mov_sp_to_bp));
	push = mov ? memrchr(code, OP_PUSH_BP, (size_t)(mov - code)) : NULL;
	if (!push)
		return INSN_FRAME_UNKNOWN;
	if (gva <= function_gva + (uint64_t)(push - code))
		return INSN_FRAME_AT_SP;
	if (gva <= function_gva + (uint64_t)(mov - code))
		return INSN_FRAME_PUSHED;
	return INSN_FRAME_BUILT;
}

static bool is_prefix(uint8_t byte)
{
	static const uint8_t legacy[] = { 0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65,
					  0x66, 0x67, 0xf0, 0xf2, 0xf3 };

	return (byte & 0xf0) == 0x40 || memchr(legacy, byte, sizeof(legacy));
}

enum flow {
	FLOW_NEXT,
	FLOW_JUMP,
	FLOW_JUMP_INDIRECT,
	FLOW_CALL,
	FLOW_RETURN,
	FLOW_MODE_SWITCH,
};

/* @insn is past its prefixes, and has a spare byte. @distance is set for a direct jump. */
static enum flow classify(const uint8_t *insn, int64_t *distance)
{
	struct bytes operands = { insn + 1, 5 };

	if ((insn[0] & 0xf0) == 0x70 || (insn[0] & 0xfc) == 0xe0 || insn[0] == OP_JMP_SHORT) {
		*distance = insn[1] < 0x80 ? insn[1] : insn[1] - 0x100;
		return FLOW_JUMP;
	}
	if (insn[0] == OP_JMP || (insn[0] == OP_TWO_BYTE && (insn[1] & 0xf0) == 0x80)) {
		*distance = (int32_t)bytes_uint(operands, insn[0] == OP_TWO_BYTE, 4);
		return FLOW_JUMP;
	}
	if (insn[0] == OP_CALL ||
	    (insn[0] == OP_GROUP_5 && modrm_operation(insn[1]) == GROUP_5_CALL))
		return FLOW_CALL;
	if (insn[0] == OP_GROUP_5 && modrm_operation(insn[1]) == GROUP_5_JMP)
		return FLOW_JUMP_INDIRECT;
	if (insn[0] == OP_RET)
		return FLOW_RETURN;
	/* IRET, SYSCALL and SYSRET. */
	if (insn[0] == OP_IRET || (insn[0] == OP_TWO_BYTE && (insn[1] == 0x05 || insn[1] == 0x07)))
		return FLOW_MODE_SWITCH;
	return FLOW_NEXT;
}

/* Whether the CPU has just pushed an interrupt frame, with or without an error code. */
static bool was_interrupted(struct paging *paging, const struct regs *regs)
{
	const uint64_t kernel_cs = 0x10;

	if (regs->flags & X86_FLAGS_IF)
		return false;
	return paging_u64(paging, regs->gpr[GPR_SP] + 8) == kernel_cs ||
	       paging_u64(paging, regs->gpr[GPR_SP] + 16) == kernel_cs;
}

bool insn_rewind(struct paging *paging, uint64_t gva, unsigned size, struct regs *regs)
{
	uint8_t code[INSN_MAX_SIZE + 6] = { 0 };
	const uint8_t *insn = code;
	uint64_t next = gva + size, *sp = &regs->gpr[GPR_SP];
	bool same_mode = gva_is_kernel(gva) == gva_is_kernel(regs->ip);
	int64_t distance = 0;

	if (size > INSN_MAX_SIZE || !paging_read(paging, gva, code, size))
		return false;
	while (is_prefix(*insn))
		insn++;

	switch (classify(insn, &distance)) {
	case FLOW_NEXT:
		/* The stack may have moved in ways that we do not model, so the address stays. */
		if (regs->ip == next && *insn == OP_STI)
			regs->flags &= ~X86_FLAGS_IF;
		return regs->ip == next || regs->ip == gva;
	case FLOW_JUMP:
		if (regs->ip != next && regs->ip != next + (uint64_t)distance)
			return false;
		break;
	case FLOW_JUMP_INDIRECT:
		if (!same_mode || was_interrupted(paging, regs))
			return false;
		break;
	case FLOW_CALL:
		if (!same_mode || paging_u64(paging, *sp) != next)
			return false;
		*sp += 8;
		break;
	case FLOW_RETURN:
		if (paging_u64(paging, *sp - 8) != regs->ip)
			return false;
		*sp -= 8;
		break;
	case FLOW_MODE_SWITCH:
		if (same_mode)
			return false;
		regs->user_return_ip = regs->user ? regs->ip : 0;
		regs->user = !regs->user;
		regs->flags ^= X86_FLAGS_IF;
		break;
	}
	regs->ip = gva;
	return true;
}
