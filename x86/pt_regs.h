/* The registers that Linux saves on its stack when it is entered or interrupted. */
#pragma once

#include "x86/regs.h"

#define KERNEL_CS 0x10
#define USER_CS 0x33
#define USER32_CS 0x23

/* struct pt_regs, in words. Its last five are the frame that the CPU pushes. */
enum {
	PT_R15,
	PT_R14,
	PT_R13,
	PT_R12,
	PT_BP,
	PT_BX,
	PT_R11,
	PT_R10,
	PT_R9,
	PT_R8,
	PT_AX,
	PT_CX,
	PT_DX,
	PT_SI,
	PT_DI,
	PT_IP = 16,
	PT_CS,
	PT_FLAGS,
	PT_SP,
	PT_SS,
	PT_WORDS,
};

static inline unsigned pt_regs_word(enum gpr gpr)
{
	static const uint8_t words[GPR_COUNT] = { PT_AX,  PT_CX,  PT_DX,  PT_BX, PT_SP,	 PT_BP,
						  PT_SI,  PT_DI,  PT_R8,  PT_R9, PT_R10, PT_R11,
						  PT_R12, PT_R13, PT_R14, PT_R15 };

	return words[gpr];
}
