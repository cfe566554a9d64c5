/*
 * The source files that the header of a unit's line table lists. libdw gives no checksums, and
 * decodes all the lines to give the names, which for a kernel takes seconds.
 */
#pragma once

#include "symbols/debug/units.h"

#define UNIT_FILE_MD5_SIZE 16

/* Its members point into the DWARF data. */
struct unit_file {
	const char *directory; /* that a relative @name is in; it may be relative to the unit's */
	const char *name;
	const uint8_t *md5; /* or NULL */
};

/* An array of struct unit_file. */
GArray *unit_files(const struct units *units, Dwarf_Die *unit);

/* The file's path, spelt as dwarf_linesrc() gives it. */
char *unit_file_path(const struct unit_file *file);
