#include "host/helpers/plugin/operand.h"

#include "host/model/value.h"

bool operand_find(struct vcpu *vcpu, const struct op *op, const struct op *now, uint64_t loaded_gva,
		  uint64_t *gva)
{
	const struct block *block = vcpu->block;
	struct op_registers registers = { .known = OP_REGISTERS_ALL };

	for (enum gpr gpr = 0; gpr < GPR_COUNT; gpr++)
		registers.values[OP_REG_GENERAL + gpr] = cpu_register(vcpu->cpu, gpr);
	for (const struct op *later = op; later < now; later++)
		value_forget(&registers, later);
	for (const struct op *earlier = now; earlier < op; earlier++) {
		const struct op_value *value = &block->values[earlier - block->ops];
		bool loads = earlier == now && value->is_loaded && loaded_gva;
		uint64_t loaded =
			loads ? memory_read(&vcpu->memory, loaded_gva, value->right_size) : 0;

		value_apply(&registers, earlier, value, vcpu->gva + earlier->offset,
			    loads ? &loaded : NULL);
	}
	return value_evaluate(&registers, &block->values[op - block->ops], vcpu->gva + op->offset,
			      NULL, gva);
}
