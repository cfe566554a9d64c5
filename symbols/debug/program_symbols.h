/* The functions of a user's program or library, from all the tables that may name them. */
#pragma once

#include "symbols/image/elf_symbols.h"

/*
 * The functions of a program or library, by file offset, which is what a mapping gives.
 * @debug may be NULL, or a separate file with the symbols that were stripped from @file.
 */
struct symtab *program_symbols_read(const struct elf_file *file, const struct elf_file *debug);

/* The functions of @debug, and those of @known that it lacks. NULL if it does not fit @known. */
struct symtab *program_symbols_extend(const struct symtab *known, const struct elf_file *debug);
