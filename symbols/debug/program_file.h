/* Reading a user's program, library or debug file while a vCPU waits. */
#pragma once

#include "base/elf_file.h"

/*
 * The file with only its headers, symbols and unwind rules; the rest reads as zeros. Unlike a
 * mapping, it cannot raise SIGBUS if the guest truncates the file. NULL unless it is an ELF file.
 */
GBytes *program_file_read(const char *path);

/* The same, opened. @path may be NULL. */
struct elf_file *program_file_open(const char *path);

bool program_file_has_build_id(const struct elf_file *file, const char *build_id);
