/* What kind of the kernel's memory an address of data is in, and where in it. */
#pragma once

#include "symbols/linux/code_loaded.h"
#include "symbols/linux/slab.h"

enum place_kind {
	PLACE_UNKNOWN, /* as every address of user space is */
	PLACE_VARIABLE,
	PLACE_PERCPU_VARIABLE,
	PLACE_PERCPU, /* of a module, or allocated */
	PLACE_SLAB,
	PLACE_STACK,
	PLACE_STRUCT_PAGE,
	PLACE_PAGE, /* any other of the direct map */
	PLACE_VMALLOC,
};

struct data_place {
	enum place_kind kind;
	uint64_t offset;	     /* in the variable, the object, or else the page */
	struct variable_at variable; /* for the two kinds of those */
	struct slab_object object;
};

/* @sp_gva is the running vCPU's stack pointer. */
void data_place_find(struct guest_memory *memory, uint64_t gva, uint64_t sp_gva,
		     struct data_place *place);

/* Only for the two kinds of variables. With @is_percpu, @gva is what is added to a CPU's base. */
bool data_place_find_variable(struct guest_memory *memory, uint64_t gva, bool is_percpu,
			      struct variable_at *variable);

/* Appends its name, as "jiffies+0x0" or "slab:filp+0x38". Nothing for PLACE_UNKNOWN. */
void data_place_append(GString *out, const struct data_place *place);
