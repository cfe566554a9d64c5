/*
 * For 'tcg-instructions', where the plugin also has a counter for each instruction: divides a
 * function's count among its instructions. Calls need the model's lock.
 */
#pragma once

#include "host/helpers/plugin/shared.h"

struct insn_counts {
	const volatile struct tcg_shared *shared;
	GArray *counted;
	GHashTable *firsts; /* by function */
};

void insn_counts_init(struct insn_counts *counts, const struct tcg_shared *shared);
void insn_counts_clear(struct insn_counts *counts);

/* Takes in what has run since the last call. */
void insn_counts_read(struct insn_counts *counts);

/*
 * Takes up to @most from the next instruction of @function that has any left. Returns how many,
 * and sets @address; or returns @most and leaves it, if there is none.
 */
uint64_t insn_counts_take(struct insn_counts *counts, uint32_t function, uint64_t most,
			  uint64_t *address);
