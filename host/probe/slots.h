/* The size and hash of a table of sites. The QEMU plugin keeps one too. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define SITE_SLOTS (1U << 18) /* of which at most half are used */

static inline size_t site_slot(uint64_t gva)
{
	return (gva * 0x9e3779b97f4a7c15ULL >> 32) % SITE_SLOTS;
}
