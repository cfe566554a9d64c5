#include "x86/rewind.h"

#include "x86/insn.h"
#include "x86/pt_regs.h"

/* Linux has kept its interrupt table at CPU_ENTRY_AREA_RO_IDT since 4.14.9. */
#define IDT_GVA 0xfffffe0000000000
#define IDT_FIRST_INTERRUPT 32
#define IDT_SYSTEM_CALL 0x80
#define IDT_VECTORS 256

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

void rewind_interrupt(struct paging *paging, struct regs *regs)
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

/* Whether the CPU has just pushed an interrupt frame, with or without an error code. */
static bool was_interrupted(struct paging *paging, const struct regs *regs)
{
	if (regs->flags & X86_FLAGS_IF)
		return false;
	return paging_u64(paging, regs->gpr[GPR_SP] + 8) == KERNEL_CS ||
	       paging_u64(paging, regs->gpr[GPR_SP] + 16) == KERNEL_CS;
}

bool rewind_insn(struct paging *paging, uint64_t gva, unsigned size, struct regs *regs)
{
	uint8_t code[INSN_MAX_SIZE];
	uint64_t next = gva + size, *sp = &regs->gpr[GPR_SP];
	bool same_mode = gva_is_kernel(gva) == gva_is_kernel(regs->ip);
	bool may_be_32bit = regs->user && *sp <= UINT32_MAX;
	struct insn insn;

	/* A read of a constant size is faster, but may reach into a page that is not mapped. */
	if (size > INSN_MAX_SIZE || (!paging_read(paging, gva, code, sizeof(code)) &&
				     !paging_read(paging, gva, code, size)))
		return false;
	insn = insn_decode(code, size);
	switch (insn.kind) {
	case INSN_BRANCH:
	case INSN_JUMP:
		if (regs->ip != next && regs->ip != next + (uint64_t)insn.immediate)
			return false;
		break;
	case INSN_JUMP_INDIRECT:
		if (!same_mode || was_interrupted(paging, regs))
			return false;
		break;
	case INSN_CALL:
	case INSN_CALL_INDIRECT:
		if (!same_mode || may_be_32bit || paging_u64(paging, *sp) != next)
			return false;
		*sp += 8;
		break;
	case INSN_RETURN:
		if (insn.opcode != OPCODE_RET || may_be_32bit ||
		    paging_u64(paging, *sp - 8) != regs->ip)
			return false;
		*sp -= 8;
		break;
	case INSN_MODE_SWITCH:
		if (same_mode)
			return false;
		regs->user_return_ip = regs->user ? regs->ip : 0;
		regs->user = !regs->user;
		regs->flags ^= X86_FLAGS_IF;
		break;
	default:
		/*
		 * The instruction may have moved the stack in a way that we do not follow, so the
		 * IP is left as it is.
		 */
		if (regs->ip == next && insn.opcode == OPCODE_STI)
			regs->flags &= ~X86_FLAGS_IF;
		return regs->ip == next || regs->ip == gva;
	}
	regs->ip = gva;
	return true;
}
