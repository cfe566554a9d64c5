/* A guest's files, as far as its kernel has them in its caches of directories and of pages. */
#pragma once

#include "symbols/linux/guest_memory.h"

/* Linux's struct path, but with the struct mount. */
struct guest_path {
	uint64_t mount_gva;
	uint64_t dentry_gva;
};

bool guest_file_is_supported(const struct layout *layout);

/* What "/" is to a task. */
struct guest_path guest_file_root(struct guest_memory *memory, uint64_t task_gva);

/* The inode that holds the contents of @name in the @folder of @root, or 0. No link is followed. */
uint64_t guest_file_find(struct guest_memory *memory, struct guest_path root, const char *folder,
			 const char *name);

/* Copies the page with @index from the struct address_space at @cache_gva, if it is there. */
bool guest_file_read_page(struct guest_memory *memory, uint64_t cache_gva, uint64_t index,
			  uint8_t *page);

/* The first @size bytes, with zeros for the pages that are not in memory. */
GBytes *guest_file_read(struct guest_memory *memory, uint64_t inode_gva, size_t size);
