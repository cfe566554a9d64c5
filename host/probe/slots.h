/* The size and hash of a table of sites. The QEMU plugin keeps one too. */
#pragma once

#include <stddef.h>

#include "base/hash.h"

#define SITE_SLOTS (1U << 18) /* of which at most half are used */

static inline size_t site_slot(uint64_t gva)
{
	return hash_word(gva) % SITE_SLOTS;
}
