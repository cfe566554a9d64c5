/* What is known of a cache line that came from another core. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum sharing_kind {
	SHARING_UNKNOWN,
	SHARING_TRUE,
	SHARING_FALSE,
};

/* One access, within one line. */
struct line_use {
	uint64_t ip;
	uint8_t offset;
	uint8_t size; /* 0 if there was none */
	bool writes;
	bool is_prefetch; /* which takes the line, but uses none of it */
};

struct transfer {
	uint64_t gva;
	uint32_t cycles; /* with the wait in the line's queue */
	bool is_far;	 /* it came from another group of cores */
	enum sharing_kind kind;
	struct line_use own;
	struct line_use other; /* the last by another core that made the transfer necessary */
};
