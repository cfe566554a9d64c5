#include "host/target/tcg/plugin/operand.h"

struct registers {
	uint64_t values[OP_REG_COUNT];
	uint64_t known; /* a bit for each */
};

static void forget_results(struct registers *registers, const struct op *op)
{
	registers->known &= ~(1ULL << op->results[0] | 1ULL << op->results[1]);
}

static bool evaluate(struct vcpu *vcpu, const struct registers *registers, const struct op *op,
		     uint64_t loaded_gva, uint64_t *result)
{
	const struct op_value *value = &vcpu->block->values[op - vcpu->block->ops];

	if (value->kind == OP_VALUE_SUM &&
	    (registers->known >> value->base & registers->known >> value->index & 1))
		*result = registers->values[value->base] +
			  registers->values[value->index] * value->scale + value->offset;
	else if (value->kind == OP_VALUE_RELATIVE)
		*result = vcpu->gva + op->offset + value->offset;
	else if (value->kind == OP_VALUE_LOADED && loaded_gva)
		*result = memory_read(&vcpu->memory, loaded_gva, value->size);
	else
		return false;
	*result = value->size == sizeof(uint32_t) ? (uint32_t)*result : *result;
	return true;
}

bool operand_find(struct vcpu *vcpu, const struct op *op, const struct op *now, uint64_t loaded_gva,
		  uint64_t *gva)
{
	struct registers registers = { .known = (1ULL << OP_REG_VECTOR) - 1 };

	for (enum gpr gpr = 0; gpr < GPR_COUNT; gpr++)
		registers.values[OP_REG_GENERAL + gpr] = cpu_register(vcpu->cpu, gpr);
	for (const struct op *later = op; later < now; later++)
		forget_results(&registers, later);
	for (const struct op *earlier = now; earlier < op; earlier++) {
		uint64_t result;
		bool is_known = evaluate(vcpu, &registers, earlier, earlier == now ? loaded_gva : 0,
					 &result);

		forget_results(&registers, earlier);
		if (is_known) {
			registers.values[earlier->results[0]] = result;
			registers.known |= 1ULL << earlier->results[0];
		}
	}
	return evaluate(vcpu, &registers, op, 0, gva);
}
