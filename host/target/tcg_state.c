#include "host/target/tcg_state.h"

#include "x86/bytes.h"

/* In QEMU's CPUX86State, whose start has not changed since 2.0. */
enum {
	STATE_MODE = 176,
	STATE_GS_BASE = 312,
	STATE_CR0 = 424,
	STATE_CR3 = 448,
	STATE_CR4 = 456,
};

/* HF_CPL_MASK and HF_LMA_MASK there. */
#define MODE_RING 3
#define MODE_LONG (1U << 14)

#define RESET_FLAGS 2
#define RESET_CR0 0x60000010

bool tcg_state_registers(const uint8_t state[TCG_STATE_SIZE], uint64_t ip, struct regs *regs)
{
	const struct bytes bytes = { state, TCG_STATE_SIZE };
	const uint64_t paged = X86_CR0_PE | X86_CR0_PG, mode = bytes_uint(bytes, STATE_MODE, 4);

	*regs = (struct regs){
		.ip = ip,
		.flags = bytes_uint(bytes, TCG_STATE_FLAGS, 8),
		.cr3 = bytes_uint(bytes, STATE_CR3, 8),
		.cr4 = bytes_uint(bytes, STATE_CR4, 8),
		.efer = mode & MODE_LONG ? X86_EFER_LMA : 0,
		.gs_base = bytes_uint(bytes, STATE_GS_BASE, 8),
		.user = (mode & MODE_RING) == MODE_RING,
	};
	memcpy(regs->gpr, state, sizeof(regs->gpr));
	return regs_long_mode(regs) && (bytes_uint(bytes, STATE_CR0, 8) & paged) == paged &&
	       (regs->cr4 & X86_CR4_PAE);
}

bool tcg_state_is_reset(const uint8_t state[TCG_STATE_SIZE])
{
	const struct bytes bytes = { state, TCG_STATE_SIZE };

	return bytes_uint(bytes, TCG_STATE_FLAGS, 8) == RESET_FLAGS &&
	       bytes_uint(bytes, STATE_CR0, 8) == RESET_CR0;
}
