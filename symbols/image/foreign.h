/* A guest kernel that is not Linux: linked where it runs, and unwound by frame pointer. */
#pragma once

#include "symbols/image/kernel.h"
#include "x86/paging.h"

/* Without a vmlinux or a map it has no symbols and no code. */
struct kernel *foreign_kernel_load(const struct kernel_sources *sources, GError **error);

/* Refuses an ELF file whose code is not what @paging maps. Adds a notice if that cannot be told. */
bool foreign_kernel_check(struct kernel *kernel, struct paging *paging, GError **error);
