/*
 * Page faults as perf counts them: once each, with or without a mapping. The function in which the
 * kernel does so has no ftrace site, so they are seen in the two that it leads to.
 */
#pragma once

#include "host/probe/sites.h"

#define FAULT_SLOTS 4096

/* The faults that were last tried under the lock of one mapping, by where their stack is. */
struct faults {
	_Atomic uint64_t tried[FAULT_SLOTS];
};

/* Whether this hit of @site is the first of a fault. The vCPU has been entered. */
bool faults_is_new(struct faults *faults, struct sampler_vcpu *vcpu, const struct site *site,
		   const struct regs *regs);
