#include "symbols/linux/slab.h"

#define PAGES_BASE 0xffffea0000000000 /* unless KASLR moves it */

uint64_t pages_base(struct guest_memory *memory)
{
	if (!guest_has_variable(memory, VARIABLE_PAGES_BASE))
		return PAGES_BASE;
	return paging_u64(&memory->paging, guest_variable(memory, VARIABLE_PAGES_BASE));
}

/* The struct page of the first page of the allocation that holds @gpa. */
static uint64_t head_page(struct guest_memory *memory, uint64_t gpa)
{
	uint64_t page_gva = pages_base(memory) + gpa / GUEST_PAGE_SIZE * STRUCT_PAGE_SIZE;
	uint64_t head = guest_field(memory, page_gva, FIELD_PAGE_HEAD);

	return head & 1 ? head - 1 : page_gva;
}

/* Linux 5.17 moved these fields to a struct of their own. */
static uint64_t slab_field(struct guest_memory *memory, uint64_t page_gva, enum field in_slab,
			   enum field in_page)
{
	return guest_field(memory, page_gva, in_slab) ?: guest_field(memory, page_gva, in_page);
}

/* What the cache would be, if @gva were in a slab. */
static uint64_t cache_at(struct guest_memory *memory, uint64_t gva)
{
	uint64_t gpa;

	if (!gva_is_kernel(gva) || !paging_translate(&memory->paging, gva, &gpa))
		return 0;
	return slab_field(memory, head_page(memory, gpa), FIELD_SLAB_CACHE, FIELD_PAGE_CACHE);
}

/*
 * The mark of a slab's page keeps changing, so we go by its pointer instead. A cache is itself an
 * object of the cache of caches, which alone is an object of its own.
 */
static bool is_cache(struct guest_memory *memory, uint64_t gva)
{
	uint64_t outer_gva = cache_at(memory, gva);

	return outer_gva && cache_at(memory, outer_gva) == outer_gva;
}

bool slab_find(struct guest_memory *memory, uint64_t gva, uint64_t gpa, struct slab_object *object)
{
	uint64_t page_gva = head_page(memory, gpa);
	uint64_t cache_gva = slab_field(memory, page_gva, FIELD_SLAB_CACHE, FIELD_PAGE_CACHE);
	uint64_t slab_gpa = (page_gva - pages_base(memory)) / STRUCT_PAGE_SIZE * GUEST_PAGE_SIZE;
	uint64_t first_gva;
	uint32_t stride;

	if (!is_cache(memory, cache_gva))
		return false;
	/* SLAB says where the first object is. In SLUB it follows a red zone, if there is one. */
	first_gva = slab_field(memory, page_gva, FIELD_SLAB_OBJECTS, FIELD_PAGE_OBJECTS) ?:
			    gva - (gpa - slab_gpa) +
				    (uint32_t)guest_field(memory, cache_gva, FIELD_SLABS_RED_ZONE);
	stride = (uint32_t)guest_field(memory, cache_gva, FIELD_SLABS_STRIDE);
	if (!stride || gva < first_gva)
		return false;
	*object = (struct slab_object){
		.cache_gva = cache_gva,
		.is_merged = (int32_t)guest_field(memory, cache_gva, FIELD_SLABS_USERS) > 1,
		.gva = gva - (gva - first_gva) % stride,
		.size = (uint32_t)guest_field(memory, cache_gva, FIELD_SLABS_OBJECT_SIZE),
	};
	return paging_read_string(&memory->paging, guest_field(memory, cache_gva, FIELD_SLABS_NAME),
				  object->cache_name, sizeof(object->cache_name));
}
