/* The arrows that a listing draws from each jump to its target, in a gutter of lanes. */
#pragma once

#include "x86/disasm.h"

#define ARROWS_MAX_LANES 8

struct arrows {
	unsigned lanes;
	uint8_t (*cells)[ARROWS_MAX_LANES + 1]; /* by row: lane 0 is the one next to the text */
};

/* Short jumps get the inner lanes, and one without a lane is not drawn. The caller frees @cells. */
void arrows_init(struct arrows *arrows, const GArray *listing);

/* The gutter of the instruction @row, or with @above, of a line that comes before it. */
void arrows_append(GString *out, const struct arrows *arrows, guint row, bool above);
