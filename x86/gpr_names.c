#include "x86/gpr_names.h"

#include <capstone/capstone.h>

#define PARTS(gpr, whole, half, word, byte)                                                        \
	[X86_REG_##whole] = (gpr) + 1, [X86_REG_##half] = (gpr) + 1, [X86_REG_##word] = (gpr) + 1, \
	[X86_REG_##byte] = (gpr) + 1
#define NUMBERED(n) PARTS(GPR_R##n, R##n, R##n##D, R##n##W, R##n##B)

/* Each is one more than its register. */
static const uint8_t numbers[X86_REG_ENDING] = {
	PARTS(GPR_AX, RAX, EAX, AX, AL),
	[X86_REG_AH] = GPR_AX + 1,
	PARTS(GPR_CX, RCX, ECX, CX, CL),
	[X86_REG_CH] = GPR_CX + 1,
	PARTS(GPR_DX, RDX, EDX, DX, DL),
	[X86_REG_DH] = GPR_DX + 1,
	PARTS(GPR_BX, RBX, EBX, BX, BL),
	[X86_REG_BH] = GPR_BX + 1,
	PARTS(GPR_SP, RSP, ESP, SP, SPL),
	PARTS(GPR_BP, RBP, EBP, BP, BPL),
	PARTS(GPR_SI, RSI, ESI, SI, SIL),
	PARTS(GPR_DI, RDI, EDI, DI, DIL),
	NUMBERED(8),
	NUMBERED(9),
	NUMBERED(10),
	NUMBERED(11),
	NUMBERED(12),
	NUMBERED(13),
	NUMBERED(14),
	NUMBERED(15),
};

enum gpr gpr_named(unsigned name)
{
	return name < X86_REG_ENDING && numbers[name] ? numbers[name] - 1U : GPR_COUNT;
}
