/* The registers of a stopped vCPU, as far as a sample needs them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define X86_FLAGS_TF (1ULL << 8)
#define X86_FLAGS_IF (1ULL << 9)
#define X86_FLAGS_RF (1ULL << 16)
#define X86_CR0_PE (1ULL << 0)
#define X86_CR0_PG (1ULL << 31)
#define X86_CR4_PAE (1ULL << 5)
#define X86_CR4_PGE (1ULL << 7)
#define X86_CR4_LA57 (1ULL << 12)
#define X86_EFER_LME (1ULL << 8)
#define X86_EFER_LMA (1ULL << 10)

/* In the order of their instruction encoding. */
enum gpr {
	GPR_AX,
	GPR_CX,
	GPR_DX,
	GPR_BX,
	GPR_SP,
	GPR_BP,
	GPR_SI,
	GPR_DI,
	GPR_R8,
	GPR_R9,
	GPR_R10,
	GPR_R11,
	GPR_R12,
	GPR_R13,
	GPR_R14,
	GPR_R15,
	GPR_COUNT,
};

#define GPR_ARGUMENT_COUNT 6

/* By the System V ABI. */
static inline enum gpr gpr_of_argument(unsigned index)
{
	return (const enum gpr[]){ GPR_DI, GPR_SI, GPR_DX, GPR_CX, GPR_R8, GPR_R9 }[index];
}

/* By the same ABI, for a @number below GPR_COUNT. */
static inline enum gpr gpr_of_dwarf(unsigned number)
{
	static const enum gpr first[] = { GPR_AX, GPR_DX, GPR_CX, GPR_BX,
					  GPR_SI, GPR_DI, GPR_BP, GPR_SP };

	return number < GPR_R8 ? first[number] : (enum gpr)number;
}

struct regs {
	uint64_t gpr[GPR_COUNT];
	uint64_t ip;
	uint64_t flags;
	uint64_t cr3;
	uint64_t cr4;
	uint64_t efer;
	uint64_t gs_base;
	uint64_t kernel_gs_base; /* 0 where the target does not have it at hand */
	bool user;
	/*
	 * Set only by rewind_insn(), if the instruction at @ip has returned to user mode: the
	 * address that it went to. The general registers are then the user's.
	 */
	uint64_t user_return_ip;
};

static inline bool regs_long_mode(const struct regs *regs)
{
	return regs->efer & X86_EFER_LMA;
}

static inline bool gva_is_kernel(uint64_t gva)
{
	return gva >> 63;
}
