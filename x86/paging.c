#include "x86/paging.h"

#define PTE_PRESENT (1ULL << 0)
#define PTE_WRITABLE (1ULL << 1)
#define PTE_NO_EXECUTE (1ULL << 63)
#define PTE_LARGE (1ULL << 7)
#define PTE_ADDRESS 0x000ffffffffff000ULL
#define TABLE_BITS 9
#define PAGE_BITS 12

/* Linux keeps a process's user table in the page after its kernel table. */
#define PTI_USER_TABLE GUEST_PAGE_SIZE

static size_t within_page(uint64_t address, size_t size)
{
	return MIN(size, GUEST_PAGE_SIZE - address % GUEST_PAGE_SIZE);
}

bool guest_ram_read(const struct guest_ram *ram, uint64_t gpa, void *out, size_t size)
{
	for (size_t done = 0, part; done < size; done += part, gpa += part) {
		const uint8_t *page = ram->page(ram->context, align_down(gpa, GUEST_PAGE_SIZE));

		if (!page)
			return false;
		part = within_page(gpa, size - done);
		memcpy((uint8_t *)out + done, page + gpa % GUEST_PAGE_SIZE, part);
	}
	return true;
}

void paging_enter(struct paging *paging, const struct guest_ram *ram, const struct regs *regs)
{
	*paging = (struct paging){
		.ram = ram,
		.root_gpa = regs->cr3 & PTE_ADDRESS,
		.levels = regs->cr4 & X86_CR4_LA57 ? 5 : 4,
	};
}

bool paging_try_sibling(struct paging *paging)
{
	if (!(paging->root_gpa & PTI_USER_TABLE))
		return false;
	paging->root_gpa -= PTI_USER_TABLE;
	return true;
}

bool paging_reach_kernel(struct paging *paging, uint64_t kernel_gva)
{
	uint64_t gpa;

	/* Without isolation any table can be an odd page, so the table as it stands goes first. */
	if (paging_translate(paging, kernel_gva, &gpa))
		return true;
	if (!paging_try_sibling(paging))
		return false;
	if (paging_translate(paging, kernel_gva, &gpa))
		return true;
	paging->root_gpa += PTI_USER_TABLE;
	return false;
}

bool paging_query(const struct paging *paging, uint64_t gva, struct paging_page *page)
{
	unsigned shift = PAGE_BITS + TABLE_BITS * paging->levels;
	uint64_t sign_bits = gva >> (shift - 1);
	uint64_t entry = paging->root_gpa;

	page->size = GUEST_PAGE_SIZE;
	if (sign_bits != 0 && sign_bits != UINT64_MAX >> (shift - 1))
		return false;
	for (unsigned level = paging->levels; level > 0; level--) {
		const uint8_t *table = paging->ram->page(paging->ram->context, entry & PTE_ADDRESS);

		if (!table)
			return false;
		shift -= TABLE_BITS;
		memcpy(&entry, table + (gva >> shift) % (1U << TABLE_BITS) * sizeof(entry),
		       sizeof(entry));
		page->size = 1ULL << shift;
		if (!(entry & PTE_PRESENT))
			return false;
		if (level > 1 && (entry & PTE_LARGE)) {
			if (level > 3)
				return false;
			break;
		}
	}
	page->gpa = align_down(entry & PTE_ADDRESS, page->size) | (gva & (page->size - 1));
	page->writable = entry & PTE_WRITABLE;
	page->executable = !(entry & PTE_NO_EXECUTE);
	return true;
}

bool paging_translate(const struct paging *paging, uint64_t gva, uint64_t *gpa)
{
	struct paging_page page;

	if (!paging_query(paging, gva, &page))
		return false;
	*gpa = page.gpa;
	return true;
}

/* The host address of @gva, good to the end of its page. */
static const uint8_t *paging_map(struct paging *paging, uint64_t gva)
{
	size_t slot = (gva / GUEST_PAGE_SIZE) % PAGING_CACHE_SLOTS;
	uint64_t page_gva = align_down(gva, GUEST_PAGE_SIZE);

	if (!paging->cache[slot].page || paging->cache[slot].gva != page_gva) {
		const uint8_t *page;
		uint64_t gpa;

		if (!paging_translate(paging, page_gva, &gpa))
			return NULL;
		page = paging->ram->page(paging->ram->context, gpa);
		if (!page)
			return NULL;
		paging->cache[slot].gva = page_gva;
		paging->cache[slot].page = page;
	}
	return paging->cache[slot].page + gva % GUEST_PAGE_SIZE;
}

bool paging_read(struct paging *paging, uint64_t gva, void *out, size_t size)
{
	for (size_t done = 0, part; done < size; done += part, gva += part) {
		const uint8_t *source = paging_map(paging, gva);

		if (!source)
			return false;
		part = within_page(gva, size - done);
		memcpy((uint8_t *)out + done, source, part);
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
