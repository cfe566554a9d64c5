/*
 * Finding the file with the debug data of a piece of code. Only a matching build id counts, or
 * without one the size and time that the file had in the run.
 */
#pragma once

#include "symbols/debug/code.h"
#include "symbols/debug/units.h"

#define DEBUG_ROOT "/usr/lib/debug"

struct debug_search {
	char *const *places; /* files, build trees, folders of modules and -dbg packages; or NULL */
	const char *release;
	bool quick; /* no package is unpacked, and neither the cache nor a server is asked */
};

/* Takes over @path, which may be NULL. Returns it if it has the debug data of @code. */
char *debug_file_accept(const struct code *code, char *path);

/* Looks where it was in the run, in @search, among installed files, in the cache and debuginfod. */
char *debug_file_find(const struct code *code, const struct debug_search *search);

/* The same for a user's file, of which only the symbols are wanted. */
char *debug_file_find_symbols(const struct code *code, const struct debug_search *search);

/* Finds the DWARF of @code and opens it; or NULL. Puts the file's name in @path, unless NULL. */
struct units *debug_file_open(const struct code *code, const struct debug_search *search,
			      char **path);

/* A user's program or library. */
struct debug_program {
	const char *build_id;
	const char *guest_path;	     /* or only its name */
	const char *host_path;	     /* NULL if the host has no copy */
	const struct elf_file *file; /* that copy, or NULL */
	char *const *places;	     /* files and folders; or NULL */
};

/* A file of the same build with its code, and in @path where that is; or NULL. */
struct elf_file *debug_file_with_code(const struct debug_program *program, char **path);

/* A file of the same build with a table of symbols, or the one in .gnu_debugdata; or NULL. */
struct elf_file *debug_file_with_symbols(const struct debug_program *program);
