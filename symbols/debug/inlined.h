/* The functions that the compiler has inlined, by DWARF. */
#pragma once

#include "base/bytes.h"

/* Whether the debug data at @vmlinux_path, which may be NULL, has @function as an inlined one. */
bool inlined_in(const char *vmlinux_path, const char *function);

/*
 * @callers has a set of strings for each of some functions, by its symbol. Adds to each, to be
 * freed with it, the functions that it is inlined in. False if @path, which may be NULL, has no
 * DWARF, or lacks a .dwo file.
 */
bool inlined_find_callers(const char *path, GHashTable *callers);
