/* From the addresses that a vCPU uses to those of the model's caches, by the guest's page tables.
 */
#pragma once

#include "host/model/caches.h"
#include "host/target/tcg/plugin/cpu.h"
#include "x86/paging.h"

#define MEMORY_SLOTS 1024

struct memory {
	const struct cpu *cpu;
	struct paging paging;
	bool has_root, paged;
	uint64_t eras[2]; /* of the user's half and the kernel's: an older entry is void */
	struct translation {
		uint64_t tag;
		struct location at;
	} slots[MEMORY_SLOTS];
};

/* Returns the address at which RAM ends, or 0 if it cannot be mapped. */
uint64_t memory_open(void);

/* After a change of the page tables, or with @all of anything in the kernel's half. */
void memory_forget(struct memory *memory, bool all);

/* Its page is 0 unless RAM is mapped there. */
struct location memory_walk(struct memory *memory, uint64_t gva);

static inline uint64_t memory_tag(const struct memory *memory, uint64_t gva)
{
	return gva / TCG_PAGE_SIZE ^ memory->eras[gva_is_kernel(gva)];
}

static inline struct location memory_locate(struct memory *memory, uint64_t gva)
{
	const struct translation *slot = &memory->slots[gva / TCG_PAGE_SIZE % MEMORY_SLOTS];

	if (__builtin_expect(slot->tag != memory_tag(memory, gva), false))
		return memory_walk(memory, gva);
	return (struct location){ slot->at.gpa + gva % TCG_PAGE_SIZE, slot->at.page };
}
