/* The functions that the compiler has inlined, by DWARF. */
#pragma once

#include "symbols/debug/units.h"

/* Whether the debug data at @vmlinux_path, which may be NULL, has @function as an inlined one. */
bool inlined_in(const char *vmlinux_path, const char *function);

/*
 * @callers maps the symbols of some functions to sets of strings. Adds to each set the functions
 * that this one is inlined in; the set owns them. False if @units is NULL or lacks a .dwo file.
 */
bool inlined_find_callers(const struct units *units, GHashTable *callers);
