/* What the plugin keeps of a block of code that QEMU has translated. */
#pragma once

#include "host/helpers/plugin/shared.h"
#include "host/model/predictor.h"

/* What a block's last instruction leaves for us to do at the start of the next block. */
enum ending {
	ENDS_PLAINLY,
	ENDS_IN_HALT,
	ENDS_IN_RDTSC,
	ENDS_IN_WRMSR,
	ENDS_IN_IPI,	  /* only known as it runs: a write to the APIC's command register */
	ENDS_IN_NEW_ROOT, /* a write of CR3 */
	ENDS_IN_FLUSH,	  /* it may have flushed the TLB */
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
	uint32_t function;     /* the host's number for it; 0 until the block first runs */
	uint32_t insn_counter; /* that of its first instruction, or 0 */

	/*
	 * If not 0, the address that the model's caches use in place of the real one. There each
	 * kernel function starts a cache line, so that results do not depend on where the linker
	 * put it.
	 */
	uint64_t cached_at;

	/* The owner's key and the function counter of its last run, to save a search. */
	uint64_t owner;
	struct tcg_counter *counter;
};

struct block {
	struct block *successor; /* the block that followed it last time, to prefetch */
	uint64_t gva;		 /* where it was translated */
	uint16_t size;
	uint16_t count;	  /* of its instructions */
	uint16_t certain; /* how many of them begin even if one faults */
	uint8_t ending;
	bool masks;  /* it may turn interrupts off */
	bool pauses; /* it ends in PAUSE */
	struct branch branch;
	struct op_value *values; /* for each op; NULL unless it prefetches or flushes a page */
	struct block *older;	 /* all blocks are on one list, to free them */
	struct segment head;
	struct op ops[];
};

struct vcpu;

/* Finds the segments of a block that @vcpu is about to run for the first time. It may stop it. */
void block_divide(struct block *block, const struct vcpu *vcpu);
void block_free(struct block *block);

/*
 * Works out the address that @op names, a prefetch or an INVLPG in the vCPU's block, for which QEMU
 * makes no access. Returns whether it could. The vCPU's registers are those before the op @now,
 * which may be the block's end. If @now is a load, it is from @loaded_gva.
 */
bool block_find_operand(struct vcpu *vcpu, const struct op *op, const struct op *now,
			uint64_t loaded_gva, uint64_t *gva);
