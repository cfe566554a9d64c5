/* A kernel taken from the memory of a guest that runs it, with no file to help. */
#pragma once

#include "symbols/image/kernel.h"
#include "x86/paging.h"

/* Where the kernel's image lies. It is one piece of physical memory. */
struct running_image {
	uint64_t start_gva;
	uint64_t start_gpa;
	uint64_t size;
	/* From the start. While all of it is writable, the read-only data may be anywhere in it. */
	struct address_range rodata;
	uint64_t data_offset;
};

/* Walks the page tables, so it needs a stopped vCPU. Leaves @paging on the kernel's own table. */
bool running_image_find(struct paging *paging, struct running_image *image);

/* Reads guest physical memory while the guest runs on. */
struct running_reader {
	bool (*read)(void *context, uint64_t gpa, uint8_t *out, size_t size);
	void *context;
};

/* Fails with TPROF_ERROR_NOT_LINUX or TPROF_ERROR_NO_SYMBOLS where those are the cause. */
struct kernel *running_kernel_load(const struct running_image *image, struct running_reader reader,
				   const struct kernel_sources *sources, GError **error);
