/* Finding the instructions by which a function is left. */
#pragma once

#include "host/sample/sampler.h"

/*
 * Where it goes is known only as it runs. It is a RET with its padding, a jump through a register,
 * or a jump to a thunk that does either.
 */
struct return_site {
	struct code *code;
	const struct function *function;
	uint64_t gva;
	uint64_t thunk_gva; /* or 0 */
	bool is_jump;
	enum gpr through; /* of a jump */
	unsigned size;
	uint8_t bytes[PATCH_MAX_SIZE];
};

/* What the searches share. It starts zeroed. */
struct return_sites {
	GHashTable *static_calls; /* their addresses; the kernel rewrites these as it runs */
	GHashTable *cold_parts;	  /* for each struct code, an array of such functions */
};

void return_sites_clear(struct return_sites *known);

/*
 * Appends those of the function at @gva, and of all that it can jump to directly, but for those
 * that are patched now. Returns why these are not all, or NULL.
 */
const char *return_sites_find(struct return_sites *known, struct sampler_vcpu *vcpu, uint64_t gva,
			      GArray *found);
