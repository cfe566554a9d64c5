/* The hash for tables whose keys are addresses or other numbers. */
#pragma once

#include <stdint.h>

/* 2^64 divided by the golden ratio (Knuth, TAOCP 6.4). The product's high bits are well mixed. */
#define HASH_MULTIPLIER 0x9e3779b97f4a7c15

static inline uint32_t hash_word(uint64_t word)
{
	return (uint32_t)(word * HASH_MULTIPLIER >> 32);
}
