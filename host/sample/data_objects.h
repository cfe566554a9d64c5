/*
 * Finds the typed object that holds an address of data. The evidence is a declaration: of the
 * variable, or of a pointer whose value is known. That is one in a register of the stopped vCPU, or
 * one that a caller has passed in, such as the inode whose lock a spin_lock() was given.
 */
#pragma once

#include "host/sample/sampler.h"
#include "symbols/debug/data_types.h"

struct data_type {
	struct data_types *source; /* NULL for none */
	uint64_t handle;
	uint64_t size;
};

struct data_object {
	struct data_type type;
	uint64_t gva;
};

/* What a stack says of the registers. */
struct data_witness {
	struct sampler_vcpu *vcpu;
	const struct unwind_stack *stack;
	/* If not 0, the innermost function's first argument. Else the vCPU's registers are its own.
	 */
	uint64_t argument;
};

/* Where an object must lie. One of the type that is called @cut may lack its end. */
struct data_bounds {
	uint64_t start_gva, end_gva;
	const char *cut;
};

struct data_objects;

/* Reads the kernel's types, which takes seconds if they are DWARF. Both must outlive the result. */
struct data_objects *data_objects_new(const struct kernel *kernel,
				      const struct debug_search *search);
void data_objects_free(struct data_objects *objects);

/* The largest object that holds @gva. With an argument, it must be larger than what that points to.
 */
struct data_object data_objects_find(struct data_objects *objects,
				     const struct data_witness *witness, uint64_t gva,
				     struct data_bounds within);

struct data_type data_objects_variable(struct data_objects *objects, struct sampler_vcpu *vcpu,
				       const struct variable_at *variable);

/* Of the kernel itself. It is slow. */
struct data_type data_objects_struct(struct data_objects *objects, const char *name);
