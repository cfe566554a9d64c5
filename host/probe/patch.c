#include "host/probe/patch.h"

/* struct ftrace_page and struct dyn_ftrace, as they have been since Linux 3.3. */
#define PAGE_RECORDS 8
#define PAGE_COUNT 16
#define RECORD_SIZE 16

#define MAX_PAGES 8192
#define MAX_RECORDS (1U << 20)
#define ENDBR_SIZE 4

/* Before 5.13 Linux takes the second on an old AMD CPU, as which a virtual one may pose. */
static const uint8_t nops[][PATCH_SIZE] = { { 0x0f, 0x1f, 0x44, 0x00, 0x00 },
					    { 0x66, 0x66, 0x66, 0x66, 0x90 } };

GHashTable *patch_list_sites(struct guest *guest, uint64_t pages_start_gva)
{
	struct paging *paging = &guest->paging;
	GHashTable *sites = g_hash_table_new(NULL, NULL);
	uint64_t page = paging_u64(paging, pages_start_gva);

	for (unsigned pages = 0, total = 0; page && pages < MAX_PAGES;
	     pages++, page = paging_u64(paging, page)) {
		uint64_t records = paging_u64(paging, page + PAGE_RECORDS);
		uint32_t count = paging_u32(paging, page + PAGE_COUNT);

		for (uint64_t i = 0; i < count && total < MAX_RECORDS; i++, total++)
			g_hash_table_add(sites, GSIZE_TO_POINTER(paging_u64(
							paging, records + i * RECORD_SIZE)));
	}
	return sites;
}

uint64_t patch_site_of(GHashTable *sites, uint64_t gva)
{
	if (g_hash_table_contains(sites, GSIZE_TO_POINTER(gva)))
		return gva;
	return g_hash_table_contains(sites, GSIZE_TO_POINTER(gva + ENDBR_SIZE)) ? gva + ENDBR_SIZE :
										  0;
}

enum patch_state patch_state(struct guest *guest, uint64_t site_gva)
{
	struct paging_page page;

	if (!paging_query(&guest->paging, site_gva, &page) || !page.executable)
		return PATCH_NO_TEXT;
	if (paging_holds(&guest->paging, site_gva, PATCH_BYTES, PATCH_SIZE))
		return PATCH_OURS;
	return paging_holds(&guest->paging, site_gva, "\xe8", 1) ? PATCH_CALL : PATCH_OTHER;
}

static bool replace(struct guest *guest, const struct ram *ram, uint64_t gva, const uint8_t *from,
		    const uint8_t *to)
{
	uint8_t *bytes[PATCH_SIZE];
	uint64_t gpa;

	for (unsigned i = 0; i < PATCH_SIZE; i++)
		if (!paging_translate(&guest->paging, gva + i, &gpa) ||
		    !(bytes[i] = ram_at(ram, gpa, 1)) || *bytes[i] != from[i])
			return false;
	for (unsigned i = 0; i < PATCH_SIZE; i++)
		*bytes[i] = to[i];
	return true;
}

const uint8_t *patch_apply(struct guest *guest, const struct ram *ram, uint64_t site_gva)
{
	for (size_t i = 0; i < G_N_ELEMENTS(nops); i++)
		if (replace(guest, ram, site_gva, nops[i], PATCH_BYTES))
			return nops[i];
	return NULL;
}

bool patch_revert(struct guest *guest, const struct ram *ram, uint64_t site_gva, const uint8_t *nop)
{
	return replace(guest, ram, site_gva, PATCH_BYTES, nop);
}
