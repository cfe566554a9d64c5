/*
 * Follows pointers through the registers of one function: what each points into before each
 * instruction, as far as every path there agrees. What is saved on the stack is lost. Types are the
 * caller's numbers, and 0 is none.
 */
#pragma once

#include "base/bytes.h"
#include "x86/regs.h"

struct pointer {
	uint32_t type;
	int32_t offset; /* from the start of an object of that type */
	/* It is this far from what the register @origin - 1 held at the entry, unless that is 0. */
	int16_t distance;
	uint8_t origin;
	bool is_null; /* which goes with any other pointer */
};

/* The register points at the start of a @type, between two offsets in the function. */
struct pointer_hint {
	uint64_t start, end;
	enum gpr gpr;
	uint32_t type;
};

/* The first three return the type that a pointer points to, by where it comes from. */
struct pointer_sources {
	uint32_t (*in_object)(void *context, uint32_t type, int64_t offset);
	uint32_t (*in_variable)(void *context, uint64_t gva, bool is_percpu);
	uint32_t (*from_call)(void *context, uint64_t function_gva);
	uint64_t (*size_of)(void *context, uint32_t type);
	void *context;
	const GArray *hints;
	bool is_fragment; /* it is jumped into, and so has no arguments */
};

struct flow_point {
	uint32_t start, end; /* of the instruction, as offsets in the function */
	bool is_call;
	uint64_t target_gva; /* of a direct call, or a direct jump out of the function; else 0 */
	struct pointer registers[GPR_COUNT];
};

/* An array of struct flow_point for the 64-bit function at @gva, in order. It may be empty. */
GArray *pointer_flow(struct bytes code, uint64_t gva, const struct pointer_sources *sources);

/* The point whose instruction holds the byte at @offset, or NULL. */
const struct flow_point *pointer_flow_at(const GArray *points, uint64_t offset);
