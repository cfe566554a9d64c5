/* A source of the types of functions, as far as it takes to find and show their arguments. */
#pragma once

#include "symbols/debug/debug_file.h"

#define PROTOTYPE_MAX_PARAMETERS 12

/* The most that is passed or returned in registers. */
#define PROTOTYPE_MAX_IN_REGISTERS 16

enum parameter_kind {
	PARAMETER_UNKNOWN,
	PARAMETER_VOID,
	PARAMETER_SIGNED,
	PARAMETER_UNSIGNED,
	PARAMETER_POINTER,
	PARAMETER_STRUCT, /* or a union */
};

/* The strings last as long as their source. Either may be NULL. */
struct parameter {
	const char *name;
	enum parameter_kind kind;
	uint64_t size;
	const char *target; /* the name of the type that it points to */
	bool target_is_const;
	bool is_unaligned; /* a member is, as in a packed struct */
};

struct prototype {
	unsigned count;
	struct parameter parameters[PROTOTYPE_MAX_PARAMETERS], result;
};

struct prototypes {
	/* False if there is no such function, or if there are several. */
	bool (*find)(struct prototypes *prototypes, const char *function,
		     struct prototype *prototype);
	void (*free)(void *prototypes);
};

/* Each is NULL if there are no such types. */
struct prototypes *prototypes_from_btf(struct bytes btf);
/* A module's BTF builds on the kernel's, so @kernel is a result of prototypes_from_btf(). */
struct prototypes *prototypes_from_module_btf(struct prototypes *kernel, struct bytes btf);
struct prototypes *prototypes_from_dwarf(const struct code *code,
					 const struct debug_search *search);

/* Adds @function to a source's @index. A name with different handles is ambiguous, and gets 0. */
static inline void prototypes_index(GHashTable *index, const char *function, size_t handle)
{
	void *earlier;

	if (g_hash_table_lookup_extended(index, function, NULL, &earlier) &&
	    GPOINTER_TO_SIZE(earlier) != handle)
		handle = 0;
	g_hash_table_insert(index, (char *)function, GSIZE_TO_POINTER(handle));
}
