/* Taking a kernel's tables out of its image, or out of the cache if it has been seen before. */
#pragma once

#include "symbols/kernel.h"
#include "x86/elf.h"

/* Fills in all that kernel->file says, except the converted ORC table. */
bool image_extract(struct kernel *kernel, GError **error);

/* The vmlinux that @file is, or that it holds compressed. */
struct elf_file *image_open_elf(GBytes *file, GError **error);
