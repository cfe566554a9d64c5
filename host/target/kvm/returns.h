/*
 * Returns on the own VMM. Each return site of a timed function is patched, and the VMM carries the
 * instruction out. A graph may reach any function, so its return sites are found at its first call.
 * While no task is in a graph, each site that only a graph needs is disarmed at its next hit.
 */
#pragma once

#include "host/target/kvm/patch.h"

/* These are operations of patch_ops. */
const char *returns_add(void *patcher, uint64_t gva, struct sampler_vcpu *vcpu);
void returns_open_gate(void *patcher, struct sampler_vcpu *vcpu, bool open);

/* At each hit of @site. At a return site, @vcpu has the registers from after the instruction. */
void returns_see_hit(struct patcher *patcher, struct sampler_vcpu *vcpu, struct site *site);
