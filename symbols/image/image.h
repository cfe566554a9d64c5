/* Taking a kernel's tables out of its image, or out of the cache if it has been seen before. */
#pragma once

#include "base/elf_file.h"
#include "symbols/image/kernel.h"

/* The cache's folder. Rename it whenever the layout or the contents of an entry change. */
#define IMAGE_CACHE_KIND "kernels-3"

/* Fills in all that kernel->file says but the converted ORC table. See struct kernel_sources. */
bool image_extract(struct kernel *kernel, struct elf_file **unpacked, GError **error);

/* The vmlinux that @file is, or that it holds compressed. */
struct elf_file *image_open_elf(GBytes *file, GError **error);

/* Sets the banner from read-only data that lies at @address. */
bool image_find_banner(struct kernel *kernel, struct bytes rodata, uint64_t address);

/* Store and load what image_extract() found, in the cache entry at @path. */
void image_store(const struct kernel *kernel, const char *path);
bool image_restore(struct kernel *kernel, const char *path);
