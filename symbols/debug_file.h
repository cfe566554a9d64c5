/* Finding the file with the debug data of a piece of code. Only a matching build id counts. */
#pragma once

#include "symbols/code.h"
#include "x86/elf.h"

#define DEBUG_ROOT "/usr/lib/debug"

struct debug_search {
	char *const *places; /* files, build trees, folders of modules and -dbg packages; or NULL */
	const char *release;
	bool quick; /* of a kernel or module: no package is unpacked, and no server asked */
};

/* Where a distribution's debug package would put it below @root. NULL without a build id. */
char *debug_file_by_build_id(const char *root, const char *build_id);

/* Looks in @search, where it was at recording time, among installed files, and in debuginfod. */
char *debug_file_find(const struct code *code, const struct debug_search *search);

/* The same for a user's file, of which only the symbols are wanted. */
char *debug_file_find_symbols(const struct code *code, const struct debug_search *search);
