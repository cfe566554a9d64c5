/* Symbol lists in text: System.map, the output of nm, and copies of /proc/kallsyms. */
#pragma once

#include "symbols/image/symtab.h"

#define MAP_COPY_AGAIN "Copy all of it again, and check that the disk has room."

struct map_line {
	uint64_t address;
	uint64_t size;
	char type;
	const char *name;
	const char *module; /* NULL for the kernel itself */
};

/* Splits @line in place. Returns false if it is no symbol. */
bool map_parse_line(char *line, struct map_line *parsed);

/*
 * The kernel's own symbols in the file at @path, unfinished and at the file's addresses.
 * The table is empty for Debian's placeholder, which only points to the real map.
 */
struct symtab *map_load(const char *path, GError **error);

/* The same for text in memory, which it changes. Messages call it @path. */
struct symtab *map_parse(char *text, const char *path, GError **error);

/* A copy of /proc/kallsyms has the addresses of one boot. Moves them so that _stext is @stext. */
bool map_remove_slide(struct symtab *map, uint64_t stext, uint64_t *slide, GError **error);
