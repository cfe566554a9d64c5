/* The report of util-linux's readprofile, and the other ways to lay the same ticks out. */
#pragma once

#include "host/export/classic/hits.h"

enum ticks_order {
	TICKS_BY_ADDRESS,
	TICKS_BY_TICKS,
	TICKS_BY_LOAD,
	TICKS_BY_NAME,
};

struct ticks_options {
	unsigned step;
	enum ticks_order order;
	double min_percent;
	gboolean verbose, all, bins, counters; /* util-linux's -v, -a, -b and -s */
	gboolean raw, plot, module_offset, blocks;

	/* For @blocks: the bytes of a function, or none. */
	struct bytes (*read_code)(const void *context, const struct code *code,
				  const struct function *function);
	const void *context;
};

bool ticks_report(GString *out, const struct hits *hits, const struct ticks_options *options,
		  GError **error);
