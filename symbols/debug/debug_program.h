/* Finding a user's program, and the symbols that were stripped from it, among the host's files. */
#pragma once

#include "base/elf_file.h"

struct debug_program {
	const char *build_id;
	const char *guest_path;	     /* or only its name */
	const char *host_path;	     /* NULL if the host has no copy */
	const struct elf_file *file; /* that copy, or NULL */
	char *const *places;	     /* files and folders; or NULL */
};

/* The paths where the program or its debug data may be. The caller has to check the build id. */
GPtrArray *debug_program_paths(const struct debug_program *program);

/*
 * Whether @file, at @path, has the program's build id, or without one the checksum that the
 * program's .gnu_debuglink gives.
 */
bool debug_program_matches(const struct debug_program *program, const struct elf_file *file,
			   const char *path);

/* A file of the same build with its code, and in @path where that is; or NULL. */
struct elf_file *debug_program_find_code(const struct debug_program *program, char **path);

/* A file of the same build with a table of symbols, or the one in .gnu_debugdata; or NULL. */
struct elf_file *debug_program_find_symbols(const struct debug_program *program);
