/* Follows values through the general registers, to an address that no access shows. */
#pragma once

#include "host/model/op.h"

struct op_registers {
	uint64_t values[OP_REG_COUNT];
	uint64_t known; /* a bit for each */
};

#define OP_REGISTERS_ALL ((1ULL << OP_REG_VECTOR) - 1)

/* @op has run, and its results are not known. */
void value_forget(struct op_registers *registers, const struct op *op);

/*
 * Of an instruction at @gva. @loaded is what it has loaded, or NULL if that is not known. Returns
 * whether @result is.
 */
bool value_evaluate(const struct op_registers *registers, const struct op_value *value,
		    uint64_t gva, const uint64_t *loaded, uint64_t *result);

/* The same, and puts the result of @op in its register. */
void value_apply(struct op_registers *registers, const struct op *op, const struct op_value *value,
		 uint64_t gva, const uint64_t *loaded);
