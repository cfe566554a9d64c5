/* A field that points to characters, in the kernel's memory or in a user's. */
#pragma once

#include "base/value.h"
#include "symbols/linux/guest_memory.h"

/* When the characters are taken for a string. */
enum string_use {
	STRING_NEVER,
	STRING_IF_ASKED,  /* a buffer: only a filter that compares it with text makes it the last */
	STRING_IN_KERNEL, /* the same, but the kernel ends its own with a NUL */
	STRING_ALWAYS,
};

enum string_use string_field_use(const char *name, bool is_const);

/* Adds the string at @gva, or only the address if it is not in memory. Safe on the sample path. */
void string_field_add(struct values *out, const char *name, enum string_use use,
		      struct guest_memory *memory, uint64_t gva);
