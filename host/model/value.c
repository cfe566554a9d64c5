#include "host/model/value.h"

void value_forget(struct op_registers *registers, const struct op *op)
{
	registers->known &= ~(1ULL << op->results[0] | 1ULL << op->results[1]);
}

static uint64_t extend(uint64_t number, unsigned size, bool is_signed)
{
	unsigned spare = 64 - 8 * size;

	return is_signed ? (uint64_t)((int64_t)(number << spare) >> spare) :
			   number << spare >> spare;
}

static uint64_t operate(enum op_operation operation, uint64_t left, uint64_t right, unsigned size)
{
	uint64_t bits = right & (8 * size - 1);

	switch (operation) {
	case OP_ADD:
		return left + right;
	case OP_SUBTRACT:
		return left - right;
	case OP_MULTIPLY:
		return left * right;
	case OP_AND:
		return left & right;
	case OP_OR:
		return left | right;
	case OP_XOR:
		return left ^ right;
	case OP_SHIFT_LEFT:
		return left << bits;
	case OP_SHIFT_RIGHT:
		return extend(left, size, false) >> bits;
	case OP_SHIFT_SIGNED:
		return (uint64_t)((int64_t)extend(left, size, true) >> bits);
	default:
		return right;
	}
}

bool value_evaluate(const struct op_registers *registers, const struct op_value *value,
		    uint64_t gva, const uint64_t *loaded, uint64_t *result)
{
	const uint64_t *values = registers->values;
	uint64_t needed = 1ULL << value->left | 1ULL << value->base | 1ULL << value->index, right;

	if (value->operation == OP_UNKNOWN || (needed & ~registers->known) ||
	    (value->is_loaded && !loaded))
		return false;
	right = value->is_loaded ? *loaded :
				   values[value->base] + values[value->index] * value->scale +
					   value->offset + (value->is_relative ? gva : 0);
	right = extend(right, value->right_size, value->is_signed);
	*result = extend(operate(value->operation, values[value->left], right, value->size),
			 value->size, false);
	return true;
}

void value_apply(struct op_registers *registers, const struct op *op, const struct op_value *value,
		 uint64_t gva, const uint64_t *loaded)
{
	uint64_t result;
	bool is_known = value_evaluate(registers, value, gva, loaded, &result);

	value_forget(registers, op);
	if (!is_known)
		return;
	registers->values[op->results[0]] = result;
	registers->known |= 1ULL << op->results[0];
}
