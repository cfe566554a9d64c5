/* What lies inside a function, by the bytes that the guest has for it now. */
#pragma once

#include "host/sample/sampler.h"

/*
 * An instruction by which a function is left, to a place that is known only then: a RET with its
 * padding, a jump through a register, or a jump to a thunk that does either.
 */
struct exit {
	struct code *code;
	const struct function *function;
	uint64_t gva;
	uint64_t thunk_gva; /* or 0 */
	bool is_jump;
	enum gpr through; /* of a jump */
	unsigned size;
	uint8_t bytes[PATCH_MAX_SIZE];
};

/* Why no instruction starts @offset bytes into @function, or NULL if one does. */
const char *inside_check_offset(struct guest_memory *memory, const struct code *code,
				const struct function *function, uint64_t offset);

/* Whether it starts with the NOP or call of ftrace, and so would be in ftrace's graph. */
bool inside_is_traceable(struct guest_memory *memory, uint64_t gva);

/* The addresses of the kernel's static calls, which it rewrites as it runs. */
GHashTable *inside_list_static_calls(struct guest_memory *memory);

/*
 * Appends the exits of the function at @gva, and of all that it jumps to directly, but for those
 * that are patched now. Returns why these are not all, or NULL.
 */
const char *inside_find_exits(struct sampler_vcpu *vcpu, uint64_t gva, GHashTable *static_calls,
			      GArray *exits);
