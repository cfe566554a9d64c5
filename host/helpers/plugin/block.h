/* What the plugin keeps of a block of code that QEMU has translated. */
#pragma once

#include "host/helpers/plugin/shared.h"
#include "host/model/predictor.h"

enum ending {
	ENDS_PLAINLY,
	ENDS_IN_HALT,
	ENDS_IN_RDTSC,
	ENDS_IN_NEW_ROOT,
	ENDS_IN_FLUSH,
};

/*
 * The instructions of a block that are counted together. Most blocks are one segment. Another
 * begins where the code falls through into the next function, and after a CLI.
 */
struct segment {
	struct segment *next;
	uint16_t first, end; /* indexes of ops */
	uint16_t size;
	bool follows_cli;
	uint32_t function;     /* the host's number for it; 0 until the block has been named */
	uint32_t insn_counter; /* that of its first instruction, or 0 */

	/*
	 * If not 0, where the model's caches take it to be: each of the kernel's functions starts a
	 * line of its own there, as it is the linker's choice how code falls across lines.
	 */
	uint64_t cached_at;

	/* When it last ran. */
	uint64_t owner;
	struct tcg_counter *counter;
};

struct block {
	struct block *successor; /* when it last ran */
	uint64_t gva;		 /* where it was translated */
	uint16_t size;
	uint16_t count;
	uint16_t certain; /* so many instructions begin whenever the block does */
	uint8_t ending;
	bool masks; /* it may turn interrupts off */
	struct branch branch;
	struct op_value *values; /* for each op; NULL unless it prefetches or flushes a page */
	struct block *older;
	struct segment head;
	struct op ops[];
};
