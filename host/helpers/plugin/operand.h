/*
 * The address that a prefetch or an INVLPG names. QEMU makes no access there, and keeps the
 * registers up to date only at the start of a block and at an access.
 */
#pragma once

#include "host/helpers/plugin/vcpu.h"

/*
 * The registers stand before the op @now of the vCPU's block, or after the last if that is its end.
 * If @now is a load, it is from @loaded_gva. Returns whether they tell the address of @op.
 */
bool operand_find(struct vcpu *vcpu, const struct op *op, const struct op *now, uint64_t loaded_gva,
		  uint64_t *gva);
