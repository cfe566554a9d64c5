/* A source of the kernel's structure definitions. Types are known by handles; 0 is none. */
#pragma once

#include "base/bytes.h"

struct types {
	uint64_t (*find_struct)(struct types *types, const char *name);
	/* Looks inside anonymous members too. Adds the member's offset to @offset. */
	uint64_t (*find_member)(struct types *types, uint64_t type, const char *name,
				uint64_t *offset);
	uint64_t (*array_element)(struct types *types, uint64_t type, uint64_t *element_size);
	/* May be NULL: the symbol table is the other place to look. */
	bool (*find_percpu)(struct types *types, const char *name, uint64_t *address);
	void (*free)(struct types *types);
};

/* Anonymous members nest no deeper than this in a true kernel. */
#define TYPES_MAX_NESTING 6

/* Each is NULL if its input has no types. */
struct types *types_from_btf(struct bytes btf);
struct types *types_from_dwarf(const char *vmlinux_path);
