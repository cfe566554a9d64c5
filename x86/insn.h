/*
 * A decoder of x86-64 instructions, for what must be fast or cannot allocate. It finds the length
 * and the fields of any instruction but those of AVX and BMI, and names the few kinds that we ask
 * about. All of it is safe on the sample path. disasm.h gives an instruction's text.
 */
#pragma once

#include "x86/paging.h"

#define INSN_MAX_SIZE 15
#define INSN_CALL_SIZE 5
#define INSN_ENDBR_SIZE 4

/* The numbers are those of the opcode maps in Intel's manual, volume 2, appendix A. */
enum opcode {
	OPCODE_PUSH_BP = 0x55,
	OPCODE_POP_BP = 0x5d,
	OPCODE_STORE = 0x89, /* MOV from @reg to @rm */
	OPCODE_LOAD = 0x8b,  /* MOV from @rm to @reg */
	OPCODE_RET = 0xc3,
	OPCODE_LEAVE = 0xc9,
	OPCODE_INT3 = 0xcc,
	OPCODE_CALL = 0xe8,
	OPCODE_JMP = 0xe9,
	OPCODE_JMP_SHORT = 0xeb,
	OPCODE_OUT_BYTE = 0xee,
	OPCODE_HLT = 0xf4,
	OPCODE_CLI = 0xfa,
	OPCODE_STI = 0xfb,
	OPCODE_WRMSR = 0x0f30,
	OPCODE_CMPXCHG = 0x0fb1,
	OPCODE_CMPXCHG_WIDE = 0x0fc7, /* with a @reg of 1 */
};

enum insn_prefix {
	INSN_LOCK = 1 << 0,
	INSN_REP = 1 << 1,
	INSN_REPNE = 1 << 2,
	INSN_OPERAND_16 = 1 << 3,
	INSN_ADDRESS_32 = 1 << 4,
	INSN_GS = 1 << 5,
	INSN_OTHER_SEGMENT = 1 << 6,
};

enum insn_kind {
	INSN_OTHER,
	INSN_BRANCH, /* a conditional jump, or LOOP */
	INSN_JUMP,
	INSN_JUMP_INDIRECT,
	INSN_CALL,
	INSN_CALL_INDIRECT,
	INSN_RETURN,
	INSN_MODE_SWITCH, /* SYSCALL, SYSRET or IRET */
	INSN_PUSH,	  /* of the register @rm */
	INSN_HALT,	  /* HLT or MWAIT */
	INSN_PAUSE,
	INSN_READ_TIME, /* RDTSC or RDTSCP */
	INSN_SET_CR3,
	INSN_REPEAT, /* a string instruction with a REP prefix */
};

/* What the operand that a ModRM byte names is. */
enum insn_operand {
	INSN_NO_OPERAND,
	INSN_REGISTER,	  /* @rm */
	INSN_IP_RELATIVE, /* memory, @displacement from the instruction's end; absolute on i386 */
	INSN_ABSOLUTE,	  /* memory at @displacement */
	INSN_BASED,	  /* memory at @rm + @displacement */
	INSN_INDEXED,	  /* memory at any other sum, of which only @displacement is given */
};

struct insn {
	enum insn_kind kind;
	unsigned size;	   /* 0 if the opcode is unknown, or the instruction is cut short */
	unsigned prefixes; /* of enum insn_prefix */
	unsigned opcode;   /* with its escape bytes, as in 0x0f05 */
	bool is_wide;	   /* it has REX.W */
	uint8_t modrm;
	enum insn_operand operand;
	enum gpr reg, rm;
	int64_t displacement;
	int64_t immediate; /* of a direct jump or call: the distance from its end to its target */
	uint8_t bytes[INSN_MAX_SIZE];
};

/*
 * The instruction at the start of @code. Missing bytes count as zeros, so the opcode and the kind
 * are also right for an instruction of i386, which may be shorter than its 64-bit namesake.
 */
struct insn insn_decode(const uint8_t *code, size_t size);

/* The same for guest memory. */
struct insn insn_read(struct paging *paging, uint64_t gva);

/* Also true of the NOPs that Linux puts in place of an ENDBR that no indirect branch needs. */
bool insn_is_endbr(const struct insn *insn);

/* Whether it is what ftrace leaves at the entry of a function that it does not trace now. */
bool insn_is_ftrace_nop(const struct insn *insn);

/* The register of a plain "jmp *%reg"; GPR_COUNT for any other instruction. */
enum gpr insn_jump_register(const struct insn *insn);

/* True only for common instructions that touch nothing but general registers and flags. */
bool insn_cannot_fault(const struct insn *insn);

/*
 * Code cannot be decoded backwards. So the functions below only look for the bytes of an
 * instruction, and may find them inside another.
 */

bool insn_follows_call(struct paging *paging, uint64_t gva);

/* Where the direct call that ends at @gva goes; 0 if none ends there. */
uint64_t insn_call_target(struct paging *paging, uint64_t gva);

bool insn_follows_system_call(struct paging *paging, uint64_t gva);
bool insn_follows_halt(struct paging *paging, uint64_t gva);

/* Whether the vCPU stands just after "sti; hlt", and so has done nothing since it went idle. */
bool insn_ends_idle(struct paging *paging, const struct regs *regs);

/* Whether @gva is within a few instructions of a PAUSE, which marks a loop that waits. */
bool insn_is_near_pause(struct paging *paging, uint64_t gva);
