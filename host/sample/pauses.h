/* The pauses that we cause in a guest that is not ours. The guardian process maps this too. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* Written by the one thread that talks to the stub. */
struct pauses {
	_Atomic uint64_t since_ns; /* not 0 for as long as a pause may be ours */
	_Atomic uint64_t count;
	_Atomic uint64_t total_ns;
	_Atomic uint64_t longest_ns;
	_Atomic uint64_t watched_ns; /* the time of sampling, of which @total_ns is a part */
};
