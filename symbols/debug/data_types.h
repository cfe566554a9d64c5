/*
 * A source of the types of one piece of code, as far as it takes to name the data that it touches.
 * Types are known by handles; 0 is none. Names last as long as their source.
 */
#pragma once

#include "symbols/debug/debug_file.h"

enum shape_kind {
	SHAPE_OTHER,
	SHAPE_STRUCT, /* or a union */
	SHAPE_ARRAY,
	SHAPE_POINTER,
};

/* A type without its typedefs and qualifiers. */
struct shape {
	enum shape_kind kind;
	const char *name; /* a struct's tag, or else its typedef; or NULL */
	uint64_t size;
	uint64_t target; /* the type of an element, or of what is pointed to */
};

struct member {
	uint64_t position; /* the source's own; 0 before the first */
	const char *name;  /* NULL if it is anonymous */
	uint64_t type;
	uint64_t first_bit;
	uint64_t bits; /* 0 unless it is a bit field */
};

/* Between two offsets in a function, a register holds a variable of @type. */
struct register_use {
	uint64_t start, end;
	enum gpr gpr;
	uint64_t type;
};

struct data_types {
	struct shape (*shape)(struct data_types *types, uint64_t type);
	bool (*next_member)(struct data_types *types, uint64_t type, struct member *member);

	/* Each gives 0 for a name that stands for several. */
	uint64_t (*find_struct)(struct data_types *types, const char *name);
	uint64_t (*find_variable)(struct data_types *types, const char *name);
	uint64_t (*find_result)(struct data_types *types, const char *function);

	/* Appends each struct register_use that it knows of. */
	void (*list_registers)(struct data_types *types, const struct function *function,
			       GArray *uses);
	void (*free)(void *types);
};

/*
 * Each is NULL if there are no such types. @code must outlive the result. So must @kernel, on which
 * a module's BTF builds; it is NULL for the kernel's own.
 */
struct data_types *data_types_from_btf(const struct code *code, struct bytes btf,
				       struct data_types *kernel);
struct data_types *data_types_from_dwarf(const struct code *code,
					 const struct debug_search *search);
