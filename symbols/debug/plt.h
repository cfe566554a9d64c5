/* The stubs through which a program calls its libraries. They have no symbols of their own. */
#pragma once

#include "base/elf_file.h"
#include "symbols/image/symtab.h"

/* Adds each stub of @file as "NAME@plt", by file offset. */
void plt_add_symbols(const struct elf_file *file, struct symtab *symtab);
