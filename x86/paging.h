/* Reading guest virtual memory through 4- and 5-level page tables. Safe on the sample path. */
#pragma once

#include "base/bytes.h"
#include "x86/regs.h"

#define GUEST_PAGE_SIZE ((uint64_t)4096)

struct guest_ram {
	/* The bytes of the page at the aligned address @gpa, or NULL if that is not RAM. */
	const uint8_t *(*page)(void *context, uint64_t gpa);
	void *context;
	struct bytes flat; /* if not empty: whole pages from address 0 on, which saves the call */
	/* If not NULL, @page is only for the thread that samples, and any other has to use this. */
	bool (*copy_page)(void *context, uint64_t gpa, uint8_t *out);
};

bool guest_ram_read(const struct guest_ram *ram, uint64_t gpa, void *out, size_t size);

#define PAGING_CACHE_SLOTS 64
#define PAGING_DIRECTORY_SLOTS 16

struct paging_slot {
	uint64_t gva;
	const uint8_t *page;
	const uint8_t *entry_at; /* in the last table of the walk */
	uint64_t entry;
};

/*
 * One address space, with a cache of translations. Most are dropped when the vCPU runs again,
 * because the guest frees and reuses pages and page tables without telling us. Those of the
 * kernel's half can be kept: that half is the same in every address space, and Linux clears an
 * entry there before it frees the table. So they hold while the last entry of their walk is
 * unchanged.
 */
struct paging {
	const struct guest_ram *ram;
	uint64_t root_gpa;
	unsigned levels;

	/* A bit for each slot that is in use. */
	uint64_t cached;
	uint64_t cached_directories;
	uint64_t lasting; /* slots from earlier stops, good if their entry is unchanged */
	struct paging_slot cache[PAGING_CACHE_SLOTS];
	struct paging_slot directories[PAGING_DIRECTORY_SLOTS]; /* the table for one GiB */
};

void paging_enter(struct paging *paging, const struct guest_ram *ram, const struct regs *regs);

/* As paging_enter(), for a later stop of the same guest. It keeps what it can of the cache. */
void paging_reenter(struct paging *paging, const struct guest_ram *ram, const struct regs *regs);

/* Moves to another process's table, within one stop. */
void paging_switch(struct paging *paging, uint64_t root_gpa);

/*
 * Under page-table isolation, moves from a process's user table to its kernel table, which maps
 * both halves. @kernel_gva is any kernel data address. Returns whether that is mapped now.
 */
bool paging_reach_kernel(struct paging *paging, uint64_t kernel_gva);

/* The page that holds an address. */
struct paging_page {
	uint64_t gpa;  /* of the address itself */
	uint64_t size; /* also of the hole, if there is no page */
	bool writable;
	bool executable;
};

bool paging_query(const struct paging *paging, uint64_t gva, struct paging_page *page);

/* Moves to what would be the kernel's table under page-table isolation. False if there is none. */
bool paging_try_sibling(struct paging *paging);

bool paging_translate(const struct paging *paging, uint64_t gva, uint64_t *gpa);

/* The host address of @gva, good to the end of its page; or NULL. */
const uint8_t *paging_map(struct paging *paging, uint64_t gva);

bool paging_read_pages(struct paging *paging, uint64_t gva, void *out, size_t size);

/* Copies at most @size - 1 bytes and always terminates @out. */
bool paging_read_string(struct paging *paging, uint64_t gva, char *out, size_t size);

/* Whether the guest holds @expected at @gva. */
bool paging_holds(struct paging *paging, uint64_t gva, const void *expected, size_t size);

/* Most reads are of a fixed size, in a page that is known, and so become a few moves. */
static inline bool paging_read(struct paging *paging, uint64_t gva, void *out, size_t size)
{
	size_t slot = (gva / GUEST_PAGE_SIZE) % PAGING_CACHE_SLOTS;
	size_t offset = gva % GUEST_PAGE_SIZE;
	const uint8_t *source;

	if (!__builtin_constant_p(size) || offset + size > GUEST_PAGE_SIZE)
		return paging_read_pages(paging, gva, out, size);
	if ((paging->cached >> slot & 1) && paging->cache[slot].gva == gva - offset)
		source = paging->cache[slot].page + offset;
	else if (!(source = paging_map(paging, gva)))
		return false;
	memcpy(out, source, size);
	return true;
}

static inline bool paging_read_u64(struct paging *paging, uint64_t gva, uint64_t *out)
{
	return paging_read(paging, gva, out, sizeof(*out));
}

/* For chasing pointers: what cannot be read is 0. */
static inline uint64_t paging_u64(struct paging *paging, uint64_t gva)
{
	uint64_t value;

	return paging_read_u64(paging, gva, &value) ? value : 0;
}

static inline uint32_t paging_u32(struct paging *paging, uint64_t gva)
{
	uint32_t value;

	return paging_read(paging, gva, &value, sizeof(value)) ? value : 0;
}
