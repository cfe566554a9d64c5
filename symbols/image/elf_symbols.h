/* The symbol table of an ELF file. */
#pragma once

#include "base/elf_file.h"
#include "symbols/image/symtab.h"

struct symbol_reader {
	const struct elf_file *file;
	Elf_Data *data;
	size_t names;
	int next;
	GElf_Sym symbol;
	const char *name;
};

/* Starts on the table of @type, SHT_SYMTAB or SHT_DYNSYM. False if @file is NULL or has none. */
bool elf_symbols_start(struct symbol_reader *reader, const struct elf_file *file, unsigned type);

/* Steps to the next symbol that has a name and a definition. */
bool elf_symbols_next(struct symbol_reader *reader);

/* NULL unless @path, which may be NULL, is an ELF file for x86. */
struct elf_file *elf_symbols_open(const char *path);

/* Adds the executable sections of a kernel image as the table's text. */
void elf_symbols_add_text(const struct elf_file *file, struct symtab *symtab);

/* What nm would list of a vmlinux, before symtab_finish(). NULL if it is stripped. */
struct symtab *elf_symbols_of_kernel(const struct elf_file *file);

/* The vmlinux at @path, unless it has another build id than @build_id, which may be empty. */
struct elf_file *elf_symbols_open_vmlinux(const char *path, const char *build_id, GError **error);
