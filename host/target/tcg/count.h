/*
 * For 'tcg-instructions', where the plugin also has a counter for each instruction: divides a
 * function's count among its instructions. Calls need the model's lock.
 */
#pragma once

#include "host/helpers/plugin/shared.h"

struct qemu_count;

struct qemu_count *qemu_count_new(const struct tcg_shared *shared);
void qemu_count_free(struct qemu_count *count);

/* Takes in what has run since the last call. */
void qemu_count_read(struct qemu_count *count);

/*
 * Takes up to @most from the next instruction of @function that has any left. Returns how many,
 * and sets @address; or returns @most and leaves it, if there is none.
 */
uint64_t qemu_count_take(struct qemu_count *count, uint32_t function, uint64_t most,
			 uint64_t *address);
