/*
 * One core's TLBs. The emulator has no PCID, so its guest writes CR3 at every task switch, which
 * would flush them. The modelled CPU has PCID, with which Linux keeps the entries of the last few
 * address spaces. So only a write of the root that is already loaded counts as a flush. The
 * kernel's entries are global.
 */
#pragma once

#include "host/model/parameters.h"
#include "host/model/table.h"

enum tlb_side {
	TLB_DATA,
	TLB_CODE,
};

struct tlb {
	struct table first[2]; /* by side */
	struct table second;
	uint64_t tags[2]; /* in the keys of the user's half, and of the kernel's */
	uint64_t last_tag;
	struct tlb_space {
		uint64_t root_gpa, tag;
	} spaces[TLB_SPACES]; /* the loaded one first */
};

#define TLB_PAGE_BITS 47

/* Tells the page of @size that holds @gva from the others of its address space. It is never 0. */
static inline uint64_t tlb_page(uint64_t gva, uint64_t size)
{
	const uint64_t level = (uint64_t)__builtin_ctzll(size) / 9;

	return ((gva & -size) >> 12 << 2 | level) % (1ULL << TLB_PAGE_BITS);
}

static inline uint64_t tlb_key(const struct tlb *tlb, uint64_t gva, uint64_t page)
{
	return page | tlb->tags[gva >> 63];
}

void tlb_init(struct tlb *tlb, struct pool *pool);

void tlb_load_root(struct tlb *tlb, uint64_t root_gpa);
void tlb_flush_page(struct tlb *tlb, uint64_t gva);
void tlb_flush_all(struct tlb *tlb);
