/* What a kernel is shipped inside: a compressed file, or a unified kernel image. */
#pragma once

#include "base/bytes.h"

/*
 * The path of the bzImage or ELF file in @path, which is put into the cache, as QEMU and libdw need
 * a file. Any other file's path comes back as it is, for its reader to judge.
 */
char *wrapper_remove(const char *path, GError **error);

/* The .linux section of a unified kernel image; empty if @file is not one, or is cut off. */
struct bytes wrapper_linux_section(struct bytes file);
