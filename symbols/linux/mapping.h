/* What a process has mapped at an address, read from the kernel's own structures. */
#pragma once

#include "symbols/linux/guest_memory.h"

/* Tells one file from another without the cost of its path. */
struct file_identity {
	uint64_t inode_gva; /* for a vDSO, its struct vdso_image, or 0 */
	uint64_t number;
	uint64_t size;
};

struct mapping {
	uint64_t start_gva;
	uint64_t end_gva;
	uint64_t file_offset;
	uint64_t file_gva; /* the struct file; 0 for the vDSO */
	struct file_identity identity;
	bool is_anonymous; /* then it has only its start and end */
};

bool mapping_is_supported(const struct layout *layout);

/* Finds the executable mapping at @gva. Safe on the sample path. */
bool mapping_find(struct guest_memory *memory, uint64_t task_gva, uint64_t gva,
		  struct mapping *mapping);

/* Of a process, for code that has no file to tell. */
bool mapping_is_32bit(struct guest_memory *memory, uint64_t task_gva);

/* The file's path in the guest, or NULL. That of shared memory or a memfd has no leading '/'. */
char *mapping_path(struct guest_memory *memory, const struct mapping *mapping);

/* The file's first page, or all of a vDSO. NULL unless it is in the guest's memory, and is ELF. */
GBytes *mapping_read_head(struct guest_memory *memory, const struct mapping *mapping);
