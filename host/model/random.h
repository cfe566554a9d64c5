/* Knuth's linear congruence, for chance that repeats and costs next to nothing. */
#pragma once

#include <stdint.h>

/* Returns 40 bits. */
static inline uint64_t random_next(uint64_t *state)
{
	*state = *state * 6364136223846793005 + 1442695040888963407;
	return *state >> 24;
}
