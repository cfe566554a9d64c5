/*
 * A vCPU's state inside QEMU. The translated code, which calls a callback directly, keeps its
 * address in RBP. It is up to date at the start of a block, and at an access to memory. Its layout
 * is private, so each part is first found or checked, in a CPU that has just been reset.
 */
#pragma once

#include <string.h>

#include "host/helpers/plugin/qemu.h"
#include "x86/regs.h"

/* Only in the callback itself. */
#define CPU_OF_CALLER() (*(struct cpu **)__builtin_frame_address(0))

struct cpu;

extern __attribute__((visibility("hidden"))) size_t cpu_ip_offset;

/* Before the first instruction. Returns whether the calls below can be trusted. */
bool cpu_check(const struct cpu *cpu);

/* Returns whether it is in long mode, with paging. */
bool cpu_read(const struct cpu *cpu, uint64_t gva, struct regs *regs);

/* These three are quick. */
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
 * Where a block is now, from the cpu_ip() at its start. A QEMU that shares a block among all
 * mappings of its page, as among two runs of a program, keeps that up to date. Others may not.
 */
static inline uint64_t cpu_block_gva(uint64_t translated_gva, uint64_t ip)
{
	return (translated_gva ^ ip) % TCG_PAGE_SIZE ? translated_gva : ip;
}
