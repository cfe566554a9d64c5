#include "host/model/tlb.h"

#include <string.h>

void tlb_init(struct tlb *tlb, struct pool *pool)
{
	table_init(&tlb->first[TLB_DATA], TLB1_ENTRIES, TLB_WAYS, pool);
	table_init(&tlb->first[TLB_CODE], TLB1_ENTRIES, TLB_WAYS, pool);
	table_init(&tlb->second, TLB2_ENTRIES, TLB_WAYS, pool);
}

/* A flush leaves the entries of the old tag behind, where they are the next to be replaced. */
static uint64_t new_tag(struct tlb *tlb)
{
	return tlb->last_tag += 1ULL << TLB_PAGE_BITS;
}

void tlb_load_root(struct tlb *tlb, uint64_t root_gpa)
{
	struct tlb_space space;
	size_t age = 0;

	while (age + 1 < TLB_SPACES && tlb->spaces[age].root_gpa != root_gpa)
		age++;
	space = tlb->spaces[age];
	if (!age || space.root_gpa != root_gpa)
		space = (struct tlb_space){ root_gpa, new_tag(tlb) };
	memmove(tlb->spaces + 1, tlb->spaces, age * sizeof(space));
	tlb->spaces[0] = space;
	tlb->tags[0] = space.tag;
}

void tlb_flush_page(struct tlb *tlb, uint64_t gva)
{
	for (uint64_t size = 1 << 12; size <= 1 << 30; size <<= 9) {
		uint64_t key = tlb_key(tlb, gva, tlb_page(gva, size));

		table_drop(&tlb->first[TLB_DATA], key);
		table_drop(&tlb->first[TLB_CODE], key);
		table_drop(&tlb->second, key);
	}
}

void tlb_flush_all(struct tlb *tlb)
{
	for (size_t i = 0; i < TLB_SPACES; i++)
		tlb->spaces[i].tag = new_tag(tlb);
	tlb->tags[0] = tlb->spaces[0].tag;
	tlb->tags[1] = new_tag(tlb);
}
