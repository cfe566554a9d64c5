/*
 * A vCPU's registers, read from QEMU's own CPUX86State. Translated code keeps the address of that
 * in RBP, and calls our callbacks directly. The registers are up to date at the start of a block,
 * and at an access to memory. The layout is private to QEMU, so each field is first found or
 * checked by the value that it has after a reset.
 */
#pragma once

#include "host/helpers/plugin/qemu.h"

/* The caller's RBP. Valid only in a function that translated code calls directly. */
#define CPU_OF_CALLER() (*(struct cpu **)__builtin_frame_address(0))

struct cpu;

extern __attribute__((visibility("hidden"))) size_t cpu_ip_offset;

/* Before the first instruction. Returns whether the calls below can be trusted. */
bool cpu_check(const struct cpu *cpu);

/* Returns whether it is in long mode, with paging. */
bool cpu_read(const struct cpu *cpu, uint64_t gva, struct regs *regs);

/* Keeps a fault of older QEMUs from corrupting the guest's flags in @block. */
void cpu_guard_flags(struct qemu_plugin_tb *block);

/* These read single fields, and are quick enough for every block. */
static inline uint64_t cpu_word(const struct cpu *cpu, size_t offset)
{
	uint64_t value;

	memcpy(&value, (const uint8_t *)cpu + offset, sizeof(value));
	return value;
}

static inline uint64_t cpu_register(const struct cpu *cpu, enum gpr gpr)
{
	return cpu_word(cpu, gpr * sizeof(uint64_t));
}

static inline bool cpu_takes_interrupts(const struct cpu *cpu)
{
	return cpu_word(cpu, cpu_ip_offset + sizeof(uint64_t)) & X86_FLAGS_IF;
}

static inline uint64_t cpu_ip(const struct cpu *cpu)
{
	return cpu_word(cpu, cpu_ip_offset);
}

/*
 * The address at which a block runs, given cpu_ip() at its start. Some QEMUs reuse a block for all
 * mappings of its page, as for two runs of a program, and those keep the IP up to date. In others
 * the IP may be stale, and the block runs only where it was translated.
 */
static inline uint64_t cpu_block_gva(uint64_t translated_gva, uint64_t ip)
{
	return (translated_gva ^ ip) % TCG_PAGE_SIZE ? translated_gva : ip;
}
