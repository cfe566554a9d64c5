#include "host/helpers/plugin/cpu.h"

/* In CPUX86State, from the instruction pointer on. It follows 16 general registers, or 32. */
enum {
	STATE_FLAGS = 8,
	STATE_CC_OP = 40,
	STATE_MODE = 48,
	STATE_GS_BASE = 184,
	STATE_CR0 = 296,
	STATE_CR3 = 320,
	STATE_CR4 = 328,
};

/* HF_CPL_MASK and HF_LMA_MASK there. */
#define MODE_RING 3
#define MODE_LONG (1U << 14)

#define CC_OP_MULB 2

#define RESET_IP 0xfff0
#define RESET_FLAGS 2
#define RESET_CR0 0x60000010

enum {
	VALUE_FLAGS = GPR_COUNT,
	VALUE_CS,
	VALUE_GS_BASE,
	VALUE_CR0,
	VALUE_CR3,
	VALUE_CR4,
	VALUE_EFER,
	VALUE_COUNT,
};

size_t cpu_ip_offset;

static bool read_values(const struct cpu *cpu, uint64_t values[VALUE_COUNT])
{
	static const char *const names[VALUE_COUNT] = {
		"rax",	  "rcx", "rdx",	    "rbx", "rsp", "rbp", "rsi",	 "rdi",
		"r8",	  "r9",	 "r10",	    "r11", "r12", "r13", "r14",	 "r15",
		"eflags", "cs",	 "gs_base", "cr0", "cr3", "cr4", "efer",
	};
	uint64_t mode;

	if (qemu_has_registers())
		return qemu_read_registers(names, VALUE_COUNT, values);
	mode = cpu_word(cpu, cpu_ip_offset + STATE_MODE);
	memcpy(values, cpu, GPR_COUNT * sizeof(*values));
	values[VALUE_FLAGS] = cpu_word(cpu, cpu_ip_offset + STATE_FLAGS);
	values[VALUE_CS] = mode & MODE_RING;
	values[VALUE_GS_BASE] = cpu_word(cpu, cpu_ip_offset + STATE_GS_BASE);
	values[VALUE_CR0] = cpu_word(cpu, cpu_ip_offset + STATE_CR0);
	values[VALUE_CR3] = cpu_word(cpu, cpu_ip_offset + STATE_CR3);
	values[VALUE_CR4] = cpu_word(cpu, cpu_ip_offset + STATE_CR4);
	values[VALUE_EFER] = mode & MODE_LONG ? X86_EFER_LMA : 0;
	return true;
}

/* After a reset, RDX has the CPU's signature. */
bool cpu_check(const struct cpu *cpu)
{
	const size_t sixteen = GPR_COUNT * sizeof(uint64_t);
	uint64_t values[VALUE_COUNT];

	cpu_ip_offset = cpu_word(cpu, sixteen) == RESET_IP ? sixteen : 2 * sixteen;
	return cpu_ip(cpu) == RESET_IP &&
	       cpu_word(cpu, cpu_ip_offset + STATE_FLAGS) == RESET_FLAGS &&
	       read_values(cpu, values) && values[VALUE_CR0] == RESET_CR0 && values[GPR_DX] &&
	       values[GPR_DX] == cpu_register(cpu, GPR_DX);
}

bool cpu_read(const struct cpu *cpu, uint64_t gva, struct regs *regs)
{
	const uint64_t paged = X86_CR0_PE | X86_CR0_PG;
	uint64_t values[VALUE_COUNT] = { 0 };

	read_values(cpu, values);
	*regs = (struct regs){
		.ip = gva,
		.flags = values[VALUE_FLAGS],
		.cr3 = values[VALUE_CR3],
		.cr4 = values[VALUE_CR4],
		.efer = values[VALUE_EFER],
		.gs_base = values[VALUE_GS_BASE],
		.user = (values[VALUE_CR0] & paged) == paged &&
			(values[VALUE_CS] & MODE_RING) == MODE_RING,
	};
	memcpy(regs->gpr, values, sizeof(regs->gpr));
	return regs_long_mode(regs) && (values[VALUE_CR0] & paged) == paged &&
	       (regs->cr4 & X86_CR4_PAE);
}

static void before_wide_exchange(unsigned vcpu, void *unused)
{
	*(uint32_t *)((uint8_t *)CPU_OF_CALLER() + cpu_ip_offset + STATE_CC_OP) = CC_OP_MULB;
}

/*
 * In QEMU 7.2, CMPXCHG8B and CMPXCHG16B work out the flags that they keep by an outdated cc_op. At
 * the start of a turn that one passes on all bits of an operand, and if the turn ends soon after,
 * they land in EFLAGS: TF, IF, VM and all. Any cc_op of arithmetic gives only its own six flags.
 * Those but ZF are then wrong, as they mostly were; compilers take them for lost.
 */
void cpu_guard_flags(struct qemu_plugin_tb *block)
{
	for (size_t i = 0; !qemu_has_registers() && i < qemu_plugin_tb_n_insns(block); i++) {
		struct qemu_plugin_insn *each = qemu_plugin_tb_get_insn(block, i);
		uint8_t code[INSN_ROOM];
		size_t size = qemu_insn_code(each, code);
		struct insn insn;

		if (!memchr(code, OPCODE_CMPXCHG_WIDE & UINT8_MAX, size))
			continue;
		insn = insn_decode(code, size);
		if (insn.opcode == OPCODE_CMPXCHG_WIDE && insn.reg % 8 == 1)
			qemu_before_insn(each, before_wide_exchange, NULL);
	}
}
