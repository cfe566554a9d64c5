/*
 * The address that a prefetch or an INVLPG names. QEMU makes no access there, and keeps the
 * registers up to date only at the start of a block and at an access.
 */
#pragma once

#include "host/helpers/plugin/vcpu.h"

/*
 * Works out the address of @op, and returns whether it could. The vCPU's registers are those before
 * the op @now, which may be the block's end. If @now is a load, it is from @loaded_gva.
 */
bool operand_find(struct vcpu *vcpu, const struct op *op, const struct op *now, uint64_t loaded_gva,
		  uint64_t *gva);
