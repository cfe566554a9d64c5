/* A source of the kernel's structure definitions. Types are known by handles; 0 is none. */
#pragma once

#include "base/bytes.h"

struct member_search {
	const char *name;
	uint64_t offset; /* the member's is added to it */
	unsigned budget; /* how many more members may be looked at */
};

struct types {
	uint64_t (*find_struct)(struct types *types, const char *name);
	/* Returns its type. Looks inside anonymous members too, and @depth counts those. */
	uint64_t (*find_member)(struct types *types, uint64_t type, struct member_search *search,
				unsigned depth);
	uint64_t (*array_element)(struct types *types, uint64_t type, uint64_t *element_size);
	/* May be NULL: the symbol table is the other place to look. */
	bool (*find_percpu)(struct types *types, const char *name, uint64_t *address);
	void (*free)(void *types);
};

/* Bounds on the search for one member, which no true kernel reaches. */
#define TYPES_MAX_NESTING 6 /* of anonymous members */
#define TYPES_MAX_MEMBERS 100000

#define TYPES_NO_OFFSET UINT64_MAX

/* Each is NULL if its input has no types. */
struct types *types_from_btf(struct bytes btf);
struct types *types_from_dwarf(const char *vmlinux_path);

/* A file of raw BTF. A module's builds on @kernel, an earlier result that must outlive it. */
struct types *types_from_btf_file(const char *path, struct types *kernel);

/* The offset in @type of @path, such as "mem.0.base", where a number is an array's index. */
uint64_t types_offset(struct types *types, uint64_t type, const char *path);

/* The names of the members of the struct @type, which is from BTF. None if it is 0. */
GStrv types_btf_members(struct types *types, uint64_t type);
