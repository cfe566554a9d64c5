/* The symbol table of an ELF file. */
#pragma once

#include "symbols/image/symtab.h"
#include "x86/elf.h"

/* NULL unless @path, which may be NULL, is an ELF file for x86. */
struct elf_file *elf_symbols_open(const char *path);

/* Adds the executable sections of a kernel image as the table's text. */
void elf_symbols_add_text(const struct elf_file *file, struct symtab *symtab);

/* What nm would list of a vmlinux, unfinished; NULL if it is stripped. */
struct symtab *elf_symbols_of_kernel(const struct elf_file *file);

/*
 * The functions of a program or library, by file offset, which is what a mapping gives.
 * @debug may be NULL, or a separate file with the symbols that were stripped from @file.
 */
struct symtab *elf_symbols_of_program(const struct elf_file *file, const struct elf_file *debug);

/* The functions of @debug, and those of @known that it lacks. NULL if it does not fit @known. */
struct symtab *elf_symbols_extend(const struct symtab *known, const struct elf_file *debug);

/* The vmlinux at @path, unless it has another build id than @build_id, which may be empty. */
struct elf_file *elf_symbols_open_vmlinux(const char *path, const char *build_id, GError **error);
