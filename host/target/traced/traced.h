/*
 * A KVM guest of another VMM as a target. For each sample, the tracer stops one vCPU's thread for a
 * moment, and the other vCPUs run on.
 */
#pragma once

#include "host/guest/target.h"

extern const struct target_ops target_traced;
