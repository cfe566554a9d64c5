/*
 * Probes at any instruction, by the CPU's debug registers. Nothing is written, so the guest needs
 * no help to run the instruction itself.
 */
#pragma once

#include "host/probe/sites.h"
#include "vmm/vcpu.h"

#define BREAKPOINT_COUNT 4

struct breakpoints {
	const struct site *sites[BREAKPOINT_COUNT];
	GMutex lock; /* guards the next */
	struct kvm_guest_debug setting;
};

/* Gives @site a register, unless it has one. Returns why it cannot, or NULL. */
const char *breakpoints_claim(struct breakpoints *breakpoints, const struct site *site,
			      struct guest_memory *memory);

/* Has each vCPU stop at the sites that are placed. None may be in the guest. */
void breakpoints_apply(struct breakpoints *breakpoints, struct vm *vm);

/* At a debug exit. Returns whether it is a hit; if not, the guest gets its exception. */
bool breakpoints_pass(struct breakpoints *breakpoints, struct vcpu *vcpu);
