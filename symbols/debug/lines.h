/* From a line of source to the code for it. */
#pragma once

#include "base/bytes.h"

/*
 * An array of uint64_t: the link address at which @line starts, in each function and each inlined
 * copy that has it. @file is the end of a path.
 */
GArray *lines_find(const char *vmlinux_path, const char *file, int line);
