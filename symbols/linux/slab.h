/* The kernel's struct pages, and the slab object that holds an address. */
#pragma once

#include "symbols/linux/guest_memory.h"

#define STRUCT_PAGE_SIZE 64

/* The address of the first struct page. */
uint64_t pages_base(struct guest_memory *memory);

struct slab_object {
	uint64_t cache_gva;
	char cache_name[48];
	bool is_merged; /* objects of other caches live in this one too */
	uint64_t gva;
	uint32_t size;
};

/* @gva is in the direct map, at @gpa. The object may be free, and @gva in the padding after it. */
bool slab_find(struct guest_memory *memory, uint64_t gva, uint64_t gpa, struct slab_object *object);
