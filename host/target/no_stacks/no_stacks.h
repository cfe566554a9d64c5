/*
 * A running KVM domain as a target that is never paused (--no-stacks). Perf events on its vCPU
 * threads give the address of each sample, but no registers to unwind from.
 */
#pragma once

#include "host/guest/target.h"

extern const struct target_ops target_no_stacks;
