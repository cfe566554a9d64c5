/*
 * Translates a vCPU's addresses for the model's caches, by the guest's page tables. A software TLB
 * saves most walks. It is only for our own speed; host/model/tlb.h is the one that is modelled.
 */
#pragma once

#include "host/helpers/plugin/cpu.h"
#include "host/model/caches.h"
#include "x86/paging.h"

#define MEMORY_SLOTS 1024

struct memory {
	const struct cpu *cpu;
	struct paging paging;
	struct regs regs; /* read once after each memory_forget() */
	bool has_root, paged;
	uint64_t tlb_generations[2]; /* for user and kernel; part of each tag */
	struct translation {
		uint64_t tag;
		uint64_t gpa, page;
	} slots[MEMORY_SLOTS];
};

/* Returns the address at which RAM ends, or 0 if it cannot be mapped. */
uint64_t memory_open(void);

/* Flushes the translations of user addresses, and with @all those of the kernel too. */
void memory_forget(struct memory *memory, bool all);

/* The registers that say how addresses are translated. */
const struct regs *memory_registers(struct memory *memory);

/* NULL unless @size bytes of RAM are there. */
const void *memory_at(uint64_t gpa, size_t size);

/* A number of up to 8 bytes in one page, or 0. */
uint64_t memory_read(struct memory *memory, uint64_t gva, size_t size);

/* The slow path of memory_locate(). In both, the result's page is 0 unless RAM is mapped there. */
struct location memory_walk(struct memory *memory, uint64_t gva);

static inline uint64_t memory_tag(const struct memory *memory, uint64_t gva)
{
	return gva / TCG_PAGE_SIZE ^ memory->tlb_generations[gva_is_kernel(gva)];
}

static inline struct location memory_locate(struct memory *memory, uint64_t gva)
{
	const struct translation *slot = &memory->slots[gva / TCG_PAGE_SIZE % MEMORY_SLOTS];

	if (__builtin_expect(slot->tag != memory_tag(memory, gva), false))
		return memory_walk(memory, gva);
	return (struct location){ gva, slot->gpa + gva % TCG_PAGE_SIZE, slot->page };
}
