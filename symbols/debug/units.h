/* The compilation units of a file's DWARF. */
#pragma once

#include <elfutils/libdwfl.h>

#include "base/bytes.h"
#include "base/owned.h"

struct units {
	Dwfl *dwfl;
	Dwfl_Module *module;
	Dwarf *dwarf;	 /* relocated, if the file is a kernel's module */
	Dwarf_Addr bias; /* of the addresses of @module, against those of @dwarf */
	GArray *ranges;	 /* NULL until an address is sought */
};

/* NULL unless @path has DWARF. */
struct units *units_open(const char *path);
void units_free(struct units *units);
DEFINE_OWNED(units);

/* Each steps its last argument on, which starts zeroed. @units may be NULL. */
bool units_next(const struct units *units, Dwarf_Die *unit);
bool unit_next_child(Dwarf_Die *parent, Dwarf_Die *child);

/* Finds the unit with code at @address, which is in the terms of @dwarf, without @bias. */
bool units_find(struct units *units, Dwarf_Addr address, Dwarf_Die *unit);

/* Where the functions and types of @unit are: in its .dwo file, if it has one that is found. */
Dwarf_Die unit_contents(Dwarf_Die *unit);

/* The name of its .dwo file, or NULL if it is not split. */
const char *unit_split_name(Dwarf_Die *unit);

/* Whether it is split, and its .dwo file is gone or of another build. */
bool unit_lacks_contents(Dwarf_Die *unit);

/* How many units are split and have lost their .dwo file. */
size_t units_count_lacking(const struct units *units);

/* An attribute of a unit, or of an entry in one. NULL or 0 if it has none. */
const char *unit_string(Dwarf_Die *unit, unsigned attribute);
Dwarf_Word unit_number(Dwarf_Die *die, unsigned attribute);

/* The type of a variable, a member or another type. False for void. */
bool unit_type_of(Dwarf_Die *die, Dwarf_Die *type);

/* Whether it is a struct or a union. */
bool unit_is_composite(Dwarf_Die *type);
