#include "x86/paging.h"

#define PTE_PRESENT (1ULL << 0)
#define PTE_WRITABLE (1ULL << 1)
#define PTE_NO_EXECUTE (1ULL << 63)
#define PTE_LARGE (1ULL << 7)
#define PTE_ADDRESS 0x000ffffffffff000ULL
#define TABLE_BITS 9
#define PAGE_BITS 12
#define DIRECTORY_LEVEL 2

/* Linux keeps a process's user table in the page after its kernel table. */
#define PTI_USER_TABLE GUEST_PAGE_SIZE

static size_t within_page(uint64_t address, size_t size)
{
	return MIN(size, GUEST_PAGE_SIZE - address % GUEST_PAGE_SIZE);
}

static const uint8_t *page_at(const struct guest_ram *ram, uint64_t gpa)
{
	return gpa < ram->flat.size ? ram->flat.data + gpa : ram->page(ram->context, gpa);
}

bool guest_ram_read(const struct guest_ram *ram, uint64_t gpa, void *out, size_t size)
{
	for (size_t done = 0, part; done < size; done += part, gpa += part) {
		const uint8_t *page = page_at(ram, align_down(gpa, GUEST_PAGE_SIZE));

		if (!page)
			return false;
		part = within_page(gpa, size - done);
		memcpy((uint8_t *)out + done, page + gpa % GUEST_PAGE_SIZE, part);
	}
	return true;
}

static void set_root(struct paging *paging, uint64_t root_gpa)
{
	paging->root_gpa = root_gpa;
	paging->cached = paging->cached_directories = 0;
}

void paging_reenter(struct paging *paging, const struct guest_ram *ram, const struct regs *regs)
{
	paging->ram = ram;
	paging->levels = regs->cr4 & X86_CR4_LA57 ? 5 : 4;
	set_root(paging, regs->cr3 & PTE_ADDRESS);
}

void paging_enter(struct paging *paging, const struct guest_ram *ram, const struct regs *regs)
{
	paging->lasting = 0;
	paging_reenter(paging, ram, regs);
}

void paging_switch(struct paging *paging, uint64_t root_gpa)
{
	if (paging->root_gpa != (root_gpa & PTE_ADDRESS))
		set_root(paging, root_gpa & PTE_ADDRESS);
}

bool paging_try_sibling(struct paging *paging)
{
	if (!(paging->root_gpa & PTI_USER_TABLE))
		return false;
	set_root(paging, paging->root_gpa - PTI_USER_TABLE);
	return true;
}

bool paging_reach_kernel(struct paging *paging, uint64_t kernel_gva)
{
	uint64_t gpa;

	/*
	 * A user table is at an odd page, but without isolation any table can be. So try the
	 * present one first.
	 */
	if (paging_translate(paging, kernel_gva, &gpa))
		return true;
	if (!paging_try_sibling(paging))
		return false;
	if (paging_translate(paging, kernel_gva, &gpa))
		return true;
	set_root(paging, paging->root_gpa + PTI_USER_TABLE);
	return false;
}

/* A page walk that has come to @table. */
struct descent {
	const uint8_t *table;
	unsigned level;
	const uint8_t *directory; /* the table of DIRECTORY_LEVEL, once it is reached */
	const uint8_t *entry_at;
	uint64_t entry;
};

static struct descent from_root(const struct paging *paging, uint64_t gva)
{
	unsigned top_bit = PAGE_BITS + TABLE_BITS * paging->levels - 1;
	bool canonical = gva >> top_bit == 0 || gva >> top_bit == UINT64_MAX >> top_bit;

	return (struct descent){ .table = canonical ? page_at(paging->ram, paging->root_gpa) : NULL,
				 .level = paging->levels == 5 ? 5 : 4 };
}

/* Inlined, so that each caller has it unrolled for the level at which it starts. */
__attribute__((always_inline)) static inline bool descend(const struct guest_ram *ram,
							  struct descent *at, uint64_t gva,
							  struct paging_page *page)
{
	uint64_t entry = 0;

	page->size = GUEST_PAGE_SIZE;
#pragma GCC unroll 5
	for (; at->level > 0; at->level--) {
		unsigned shift = PAGE_BITS + TABLE_BITS * (at->level - 1);

		if (!at->table)
			return false;
		if (at->level == DIRECTORY_LEVEL)
			at->directory = at->table;
		at->entry_at = at->table + (gva >> shift) % (1U << TABLE_BITS) * sizeof(entry);
		memcpy(&entry, at->entry_at, sizeof(entry));
		page->size = 1ULL << shift;
		if (!(entry & PTE_PRESENT) || (at->level > 3 && (entry & PTE_LARGE)))
			return false;
		if (at->level == 1 || (entry & PTE_LARGE))
			break;
		at->table = page_at(ram, entry & PTE_ADDRESS);
	}
	at->entry = entry;
	page->gpa = align_down(entry & PTE_ADDRESS, page->size) | (gva & (page->size - 1));
	page->writable = entry & PTE_WRITABLE;
	page->executable = !(entry & PTE_NO_EXECUTE);
	return true;
}

bool paging_query(const struct paging *paging, uint64_t gva, struct paging_page *page)
{
	struct descent at = from_root(paging, gva);

	return descend(paging->ram, &at, gva, page);
}

bool paging_translate(const struct paging *paging, uint64_t gva, uint64_t *gpa)
{
	struct paging_page page;

	if (!paging_query(paging, gva, &page))
		return false;
	*gpa = page.gpa;
	return true;
}

static bool find_page(struct paging *paging, uint64_t gva, struct descent *at, uint64_t *gpa)
{
	size_t slot = (gva / GIB) % PAGING_DIRECTORY_SLOTS;
	struct paging_slot *known = &paging->directories[slot];
	struct paging_page page = { 0 };
	bool found;

	if ((paging->cached_directories >> slot & 1) && known->gva == align_down(gva, GIB)) {
		*at = (struct descent){ .table = known->page, .level = DIRECTORY_LEVEL };
		found = descend(paging->ram, at, gva, &page);
	} else {
		*at = from_root(paging, gva);
		found = descend(paging->ram, at, gva, &page);
	}
	if (found && at->directory) {
		*known = (struct paging_slot){ .gva = align_down(gva, GIB), .page = at->directory };
		paging->cached_directories |= 1ULL << slot;
	}
	*gpa = page.gpa;
	return found;
}

__attribute__((noinline)) static const uint8_t *fill_slot(struct paging *paging, size_t slot,
							  uint64_t gva)
{
	uint64_t page_gva = align_down(gva, GUEST_PAGE_SIZE), gpa;
	const uint8_t *page;
	struct descent at;

	if (!find_page(paging, page_gva, &at, &gpa) || !(page = page_at(paging->ram, gpa)))
		return NULL;
	paging->cache[slot] = (struct paging_slot){ page_gva, page, at.entry_at, at.entry };
	paging->cached |= 1ULL << slot;
	/* RAM that is not flat gives copies of its pages, which are good for one stop only. */
	paging->lasting &= ~(1ULL << slot);
	paging->lasting |= (uint64_t)(paging->ram->flat.size && gva_is_kernel(gva)) << slot;
	return page + gva % GUEST_PAGE_SIZE;
}

const uint8_t *paging_map(struct paging *paging, uint64_t gva)
{
	size_t slot = (gva / GUEST_PAGE_SIZE) % PAGING_CACHE_SLOTS;
	const struct paging_slot *known = &paging->cache[slot];

	if (!((paging->cached | paging->lasting) >> slot & 1) ||
	    known->gva != align_down(gva, GUEST_PAGE_SIZE) ||
	    (!(paging->cached >> slot & 1) &&
	     memcmp(known->entry_at, &known->entry, sizeof(known->entry)) != 0))
		return fill_slot(paging, slot, gva);
	paging->cached |= 1ULL << slot;
	return known->page + gva % GUEST_PAGE_SIZE;
}

bool paging_read_pages(struct paging *paging, uint64_t gva, void *out, size_t size)
{
	for (size_t done = 0, part; done < size; done += part, gva += part) {
		const uint8_t *source = paging_map(paging, gva);

		if (!source)
			return false;
		part = within_page(gva, size - done);
		/* gcc would make memcpy() a REP MOVS, which is slow to start. */
		memmove((uint8_t *)out + done, source, part);
	}
	return true;
}

bool paging_read_string(struct paging *paging, uint64_t gva, char *out, size_t size)
{
	size_t done = 0;

	while (done < size - 1) {
		size_t part = within_page(gva + done, size - 1 - done);

		if (!paging_read(paging, gva + done, out + done, part)) {
			out[done] = '\0';
			return false;
		}
		if (memchr(out + done, '\0', part))
			return true;
		done += part;
	}
	out[done] = '\0';
	return true;
}

bool paging_holds(struct paging *paging, uint64_t gva, const void *expected, size_t size)
{
	for (size_t done = 0, part; done < size; done += part, gva += part) {
		const uint8_t *source = paging_map(paging, gva);

		part = within_page(gva, size - done);
		if (!source || memcmp(source, (const uint8_t *)expected + done, part) != 0)
			return false;
	}
	return true;
}
