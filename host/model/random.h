/* Knuth's linear congruential generator (MMIX): random numbers that repeat and cost very little. */
#pragma once

#include <stdint.h>

/* Returns 40 bits. */
static inline uint64_t random_next(uint64_t *state)
{
	*state = *state * 6364136223846793005 + 1442695040888963407;
	return *state >> 24;
}
