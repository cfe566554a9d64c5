/* An instruction as the model sees it: what it waits for, what it gives, and what it costs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TICKS_PER_CYCLE 64
#define TICKS(cycles) ((uint64_t)(cycles)*TICKS_PER_CYCLE)

/* Numbered as x86 encodes them. RSP never occurs, since a CPU's stack engine tracks it for free. */
enum op_register {
	OP_REG_NONE,
	OP_REG_GENERAL,
	OP_REG_VECTOR = OP_REG_GENERAL + 16,
	OP_REG_FLAGS = OP_REG_VECTOR + 16,
	OP_REG_UNUSED, /* takes a result that nothing waits for */
	OP_REG_COUNT,
};

enum op_kind {
	OP_PLAIN,
	OP_CONDITIONAL,
	OP_JUMP,
	OP_CALL,
	OP_INDIRECT_JUMP,
	OP_INDIRECT_CALL,
	OP_RETURN,
	OP_UPDATE, /* it reads and writes one operand in memory */
	OP_MASK_INTERRUPTS,
	OP_PREFETCH,
	OP_PREFETCH_TO_WRITE,
	OP_FLUSH_PAGE,
	OP_REPEAT_COPY,
	OP_REPEAT_FILL,
	OP_REPEAT_OTHER,
};

enum op_flags {
	OP_LOADS = 1 << 0,
	OP_STORES = 1 << 1,
	OP_SERIAL = 1 << 2, /* it waits for all before it, and all after it wait */
	OP_MASKS = 1 << 3,  /* it may turn interrupts off */
	OP_REMAPS = 1 << 4, /* it may change the translation of addresses */
	OP_NO_ALU = 1 << 5, /* it uses no ALU port */
	OP_PREFETCHES = 1 << 6,
	OP_BOUNDARY = 1 << 7, /* set by the caller, to read the counts before this op */
	OP_ACCESSES = OP_LOADS | OP_STORES,
	OP_STOPS = OP_ACCESSES | OP_PREFETCHES | OP_BOUNDARY,
};

struct op {
	uint8_t sources[3];
	uint8_t addresses[2];
	uint8_t results[2];
	uint8_t kind;
	uint8_t flags;
	uint8_t element_size; /* of a repeat */
	uint16_t latency;     /* in cycles, apart from any load */
	uint16_t issue;	      /* ticks until the next one can start */
	uint16_t offset;      /* from the start of its block */
};

enum op_operation {
	OP_UNKNOWN,
	OP_MOVE,
	OP_ADD,
	OP_SUBTRACT,
	OP_MULTIPLY,
	OP_AND,
	OP_OR,
	OP_XOR,
	OP_SHIFT_LEFT,
	OP_SHIFT_RIGHT,
	OP_SHIFT_SIGNED,
};

/*
 * How to compute an instruction's first result, or the address of a prefetch or a flush, for which
 * the emulator reports no access. The value is @operation on @left and a right operand.
 */
struct op_value {
	enum op_operation operation;
	uint8_t left; /* a register */
	uint8_t size; /* 4 or 8 bytes */

	/* The right one is @base + @index * @scale + @offset, unless the instruction loads it. */
	bool is_loaded;
	bool is_relative; /* to the address of the instruction */
	bool is_signed;
	uint8_t right_size;
	uint8_t base, index, scale;
	uint64_t offset;
};

static inline bool op_is_branch(const struct op *op)
{
	return op->kind >= OP_CONDITIONAL && op->kind <= OP_RETURN;
}

static inline bool op_is_locked(const struct op *op)
{
	return (op->flags & (OP_SERIAL | OP_ACCESSES)) == (OP_SERIAL | OP_ACCESSES);
}

static inline bool op_repeats(const struct op *op)
{
	return op->kind == OP_REPEAT_COPY || op->kind == OP_REPEAT_FILL ||
	       op->kind == OP_REPEAT_OTHER;
}

struct op_decoder;

/* NULL if the disassembler does not start. */
struct op_decoder *op_decoder_new(void);
void op_decoder_free(struct op_decoder *decoder);

/*
 * @code is exactly one instruction, of 64-bit code or of 32-bit code. What it does not know becomes
 * an instruction of one cycle.
 */
struct op op_decode(struct op_decoder *decoder, const uint8_t *code, size_t size);
struct op_value op_decode_value(struct op_decoder *decoder, const uint8_t *code, size_t size);

/* Whether @code is exactly one instruction of 64-bit code. */
bool op_is_whole(struct op_decoder *decoder, const uint8_t *code, size_t size);

/* Sets the issue times of a straight run of instructions, from the load on its busiest port. */
void op_schedule(struct op *ops, size_t count);
