/* What lies at an offset in a type. */
#pragma once

#include "symbols/debug/data_types.h"

struct typed_offset {
	uint64_t type;
	uint64_t offset;
};

/* Goes from an array to the element that holds the offset. Any other type stays as it is. */
struct typed_offset members_enter_arrays(struct data_types *types, struct typed_offset at);

/* Whether @type is no struct, or one that only wraps a word, as atomic_t and spinlock_t do. */
bool members_are_hidden(struct data_types *types, uint64_t type);

/*
 * Appends the path to the member that an access of @size bytes begins in, as ".f_path.dentry". It
 * goes no further in than a member that the access covers. Members that overlap, as in a union,
 * are joined by '|'. Returns false for padding.
 */
bool members_append_path(GString *out, struct data_types *types, struct typed_offset at,
			 uint64_t size);

/* If one pointer starts there and nothing else does, the type that it points to; else 0. */
uint64_t members_pointee(struct data_types *types, struct typed_offset at);
