/* Which function each instruction of a block is in. */
#pragma once

#include "host/helpers/plugin/vcpu.h"

/* Divides the block that @vcpu is about to run for the first time. It may stop the vCPU. */
void segments_find(const struct vcpu *vcpu, struct block *block);
void segments_free(struct block *block);
