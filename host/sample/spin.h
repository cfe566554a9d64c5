/* Telling what a vCPU that spins or halts in the kernel is waiting for. */
#pragma once

#include "host/sample/sample.h"

/*
 * Whether the vCPU spins only because the one that it waits for has no host CPU, so that its time
 * is steal. Ask it before each sample by time or counter.
 */
bool spin_is_in_vain(struct sampler_vcpu *vcpu);

/* Whether a halted vCPU waits for a spinlock, and so is not idle. */
bool spin_is_halted_for_lock(struct sampler_vcpu *vcpu);

/* Whether @sample is of a CPU that the kernel has taken offline. */
bool spin_is_offline(const struct sampler_vcpu *vcpu, const struct sample *sample);
