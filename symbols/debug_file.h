/* Finding the file with the debug data of a piece of code. Only a matching build id counts. */
#pragma once

#include "symbols/code.h"
#include "x86/elf.h"

struct debug_search {
	char *const *places; /* files, build trees, folders of modules and -dbg packages; or NULL */
	const char *release;
};

/* Where a distribution's debug package would have put it, if it is there. */
char *debug_file_installed(const char *build_id);

/* Looks in @search, where it was at recording time, among installed files, and in debuginfod. */
char *debug_file_find(const struct code *code, const struct debug_search *search);
