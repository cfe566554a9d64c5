/* Why a function has no symbol. */
#pragma once

#include <stdbool.h>

/* Whether the debug data at @vmlinux_path, which may be NULL, has @function as an inlined one. */
bool inlined_in(const char *vmlinux_path, const char *function);
