#include "x86/insn.h"

enum opcode {
	OP_TWO_BYTE = 0x0f,
	OP_PUSH_BP = 0x55,
	OP_POP_BP = 0x5d,
	OP_RET = 0xc3,
	OP_LEAVE = 0xc9,
	OP_INT3 = 0xcc,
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
#define GO_PROLOGUE_WINDOW 64 /* it checks the size of the stack first */

/* The compiler often puts a loop's PAUSE after the function's return. */
#define SPIN_LOOP_REACH 28

/* Linux has kept its interrupt table at CPU_ENTRY_AREA_RO_IDT since 4.14.9. */
#define IDT_GVA 0xfffffe0000000000
#define IDT_FIRST_INTERRUPT 32
#define IDT_SYSTEM_CALL 0x80
#define IDT_VECTORS 256

#define MAX_TRAMPOLINE_SIZE 256

/*
 * Bytes of code for each prologue that sets up a frame. With frame pointers that is near the size
 * of a function, some hundreds. In Debian's kernels, which have none, it is over 6,000.
 */
#define MAX_BYTES_PER_PROLOGUE 2500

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

bool insn_ends_idle(struct paging *paging, const struct regs *regs)
{
	return !regs->user && (regs->flags & X86_FLAGS_IF) &&
	       paging_holds(paging, regs->ip - 2, (uint8_t[]){ OP_STI, OP_HLT }, 2);
}

bool insn_is_near_pause(struct paging *paging, uint64_t gva)
{
	uint8_t code[2 * SPIN_LOOP_REACH];

	return paging_read(paging, gva - SPIN_LOOP_REACH, code, sizeof(code)) &&
	       memmem(code, sizeof(code), "\xf3\x90", 2);
}

static bool is_interrupt_entry(struct paging *paging, uint64_t gva)
{
	struct {
		uint16_t low, selector, flags, middle;
		uint32_t high, reserved;
	} gates[IDT_VECTORS];

	if (!paging_read(paging, IDT_GVA, gates, sizeof(gates)))
		return false;
	for (unsigned i = IDT_FIRST_INTERRUPT; i < IDT_VECTORS; i++)
		if (gates[i].low == (uint16_t)gva && gates[i].middle == (uint16_t)(gva >> 16) &&
		    gates[i].high == gva >> 32)
			return i != IDT_SYSTEM_CALL;
	return false;
}

void insn_undo_interrupt(struct paging *paging, struct regs *regs)
{
	struct {
		uint64_t ip, cs, flags, sp;
	} frame;

	if (regs->user || (regs->flags & X86_FLAGS_IF) ||
	    !paging_read(paging, regs->gpr[GPR_SP], &frame, sizeof(frame)) || !frame.cs ||
	    frame.cs > UINT8_MAX || !(frame.flags & X86_FLAGS_IF) ||
	    !is_interrupt_entry(paging, regs->ip))
		return;
	regs->ip = frame.ip;
	regs->flags = frame.flags;
	regs->gpr[GPR_SP] = frame.sp;
	regs->user = (frame.cs & 3) == 3;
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

uint64_t insn_call_target(struct paging *paging, uint64_t gva)
{
	uint8_t code[5];

	if (!paging_read(paging, gva - sizeof(code), code, sizeof(code)) || code[0] != OP_CALL)
		return 0;
	return gva + (uint64_t)(int32_t)bytes_uint((struct bytes){ code, sizeof(code) }, 1, 4);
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

/* A BPF trampoline that has called the traced function itself returns to that one's caller. */
static bool skips_frame(struct paging *paging, uint64_t gva)
{
	static const uint8_t leave_and_add[] = { OP_LEAVE, 0x48, 0x83, 0xc4, 8 };

	return paging_holds(paging, gva - 1, leave_and_add, sizeof(leave_and_add)) ||
	       paging_holds(paging, gva - sizeof(leave_and_add), leave_and_add,
			    sizeof(leave_and_add));
}

static bool leaves_function(struct paging *paging, uint64_t gva)
{
	uint8_t code[2];

	if (!paging_read(paging, gva - 1, code, sizeof(code)))
		return false;
	if (code[1] == OP_RET || skips_frame(paging, gva))
		return true;
	/* A tail call, or a jump to a return thunk. */
	return (code[0] == OP_POP_BP || code[0] == OP_LEAVE) &&
	       (code[1] == OP_JMP || code[1] == OP_JMP_SHORT);
}

/* "push %rbp; mov %rsp, %rbp". Java's assembler takes the second encoding, and i386 has no REX. */
static bool is_prologue(struct paging *paging, uint64_t gva)
{
	uint8_t code[4];
	const uint8_t *mov;

	if (!paging_read(paging, gva, code, sizeof(code)) || code[0] != OP_PUSH_BP)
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

bool insn_builds_frame(struct paging *paging, uint64_t start_gva, uint64_t end_gva)
{
	for (uint64_t gva = start_gva; gva < end_gva && gva - start_gva < PROLOGUE_WINDOW; gva++)
		if (is_prologue(paging, gva))
			return true;
	return false;
}

enum insn_frame insn_frame_state(struct paging *paging, uint64_t function_gva, uint64_t gva)
{
	static const uint8_t mov_sp_to_bp[] = { 0x48, 0x89, 0xe5 };
	uint8_t code[PROLOGUE_WINDOW];
	const uint8_t *mov, *push;

	if (gva <= function_gva || leaves_function(paging, gva))
		return INSN_FRAME_AT_SP;
	if (!function_gva && is_prologue(paging, gva))
		return INSN_FRAME_AT_SP;
	if (!function_gva && is_prologue(paging, gva - 1))
		return INSN_FRAME_PUSHED;
	if (function_gva && is_past_go_prologue(paging, function_gva, gva))
		return INSN_FRAME_BUILT;
	if (!function_gva || !paging_read(paging, function_gva, code, sizeof(code)))
		return INSN_FRAME_UNKNOWN;
	mov = memmem(code, sizeof(code), mov_sp_to_bp, sizeof(mov_sp_to_bp));
	/* The same on i386, whose code lies below 4 GiB. */
	if (!mov && gva <= UINT32_MAX)
		mov = memmem(code, sizeof(code), mov_sp_to_bp + 1, sizeof(mov_sp_to_bp) - 1);
	push = mov ? memrchr(code, OP_PUSH_BP, (size_t)(mov - code)) : NULL;
	/* A uprobe has taken the place of the push. */
	if (!push && mov && mov > code && mov[-1] == OP_INT3)
		push = mov - 1;
	if (!push)
		return INSN_FRAME_UNKNOWN;
	if (gva <= function_gva + (uint64_t)(push - code))
		return INSN_FRAME_AT_SP;
	if (gva <= function_gva + (uint64_t)(mov - code))
		return INSN_FRAME_PUSHED;
	return INSN_FRAME_BUILT;
}

bool insn_keeps_frame_pointers(struct bytes text)
{
	static const uint8_t prologue[] = { OP_PUSH_BP, 0x48, 0x89, 0xe5 };
	size_t count = 0;

	for (size_t at = 0; at < text.size; at++)
		count += bytes_match(text, at, prologue, sizeof(prologue));
	return count >= text.size / MAX_BYTES_PER_PROLOGUE;
}

static bool is_prefix(uint8_t byte)
{
	static const uint8_t legacy[] = { 0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65,
					  0x66, 0x67, 0xf0, 0xf2, 0xf3 };

	return (byte & 0xf0) == 0x40 || memchr(legacy, byte, sizeof(legacy));
}

/* Arithmetic with an immediate of @width bytes. Only ADD and SUB may touch RSP. */
static unsigned measure_arithmetic(const uint8_t *insn, unsigned width, int64_t *depth)
{
	const uint8_t add_to_sp = 0xc4, sub_from_sp = 0xec;
	int64_t amount = width == 1 ? (int8_t)insn[2] :
				      (int32_t)bytes_uint((struct bytes){ insn + 2, 4 }, 0, 4);

	if (insn[1] == add_to_sp || insn[1] == sub_from_sp)
		*depth += insn[1] == add_to_sp ? -amount : amount;
	else if ((insn[1] & 0xc7) == add_to_sp)
		return 0;
	return modrm_insn_size(insn[1], insn[2]) + width;
}

/* The size of @insn, which is past its prefixes, or 0. Adds what it pushes to @depth. */
static unsigned measure(const uint8_t *insn, int64_t *depth)
{
	switch (insn[0]) {
	case 0x50 ... 0x57: /* PUSH */
	case 0x9c:
		*depth += 8;
		return 1;
	case 0x58 ... 0x5f: /* POP */
	case 0x9d:
		*depth -= 8;
		return 1;
	case 0x68: /* PUSH of a number */
	case 0x6a:
		*depth += 8;
		return insn[0] == 0x68 ? 5 : 2;
	case 0x81:
	case 0x83:
		return measure_arithmetic(insn, insn[0] == 0x81 ? 4 : 1, depth);
	case 0x89: /* MOV and LEA */
	case 0x8b:
	case 0x8d:
		return modrm_insn_size(insn[1], insn[2]);
	case 0xc1: /* a shift, which counts the depth of calls against Retbleed */
		return modrm_insn_size(insn[1], insn[2]) + 1;
	case 0xc7: /* MOV of a number */
		return modrm_insn_size(insn[1], insn[2]) + 4;
	case 0x90: /* NOP */
	case OP_INT3:
		return 1;
	case OP_CALL: /* one that only skips an INT3 never returns */
		*depth += memcmp(insn + 1, "\1\0\0\0", 4) == 0 ? 8 : 0;
		return 5;
	case OP_TWO_BYTE: /* SYSCALL, or a long NOP or ENDBR64 */
		if (insn[1] == 0x05)
			return 2;
		return insn[1] == 0x1e || insn[1] == 0x1f ? 1 + modrm_insn_size(insn[2], insn[3]) :
							    0;
	default:
		return 0;
	}
}

bool insn_stack_depth(struct paging *paging, uint64_t start_gva, uint64_t gva, uint64_t *depth)
{
	uint8_t code[MAX_TRAMPOLINE_SIZE + INSN_MAX_SIZE] = { 0 };
	uint64_t size = gva - start_gva, at = 0;
	unsigned length = 1;
	int64_t pushed = 0;

	if (size > MAX_TRAMPOLINE_SIZE || !paging_read(paging, start_gva, code, size))
		return false;
	for (; at < size && length; at += length)
		length = is_prefix(code[at]) ? 1 : measure(&code[at], &pushed);
	*depth = (uint64_t)pushed;
	return at == size && pushed >= 0;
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
	bool may_be_32bit = regs->user && *sp <= UINT32_MAX;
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
		if (!same_mode || may_be_32bit || paging_u64(paging, *sp) != next)
			return false;
		*sp += 8;
		break;
	case FLOW_RETURN:
		if (may_be_32bit || paging_u64(paging, *sp - 8) != regs->ip)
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
