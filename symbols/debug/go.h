/* The names in a Go program's .gopclntab, which its runtime needs and so no stripping removes. */
#pragma once

#include "base/elf_file.h"
#include "symbols/image/symtab.h"

#define GO_SECTIONS 3

/* Fills in all that go_symbols() reads. Returns false unless @file is Go's. */
bool go_find_sections(const struct elf_file *file, struct elf_section sections[GO_SECTIONS]);

/* The functions by link address, in a table that is not finished; NULL unless @file is Go's. */
struct symtab *go_symbols(const struct elf_file *file);
