/* Exits from the guest: those that reach the VMM one by one, and KVM's own counts of them all. */
#pragma once

#include "base/json.h"
#include "vmm/vcpu.h"

/* Such as "io write 0x3f8". */
void kvm_exit_describe(const struct vcpu *vcpu, char *out, size_t size);

/* Adds @sign times the vCPU's counters to those of the same name in @totals. Needs Linux 5.14. */
bool kvm_exits_add(const struct vcpu *vcpu, json_object *totals, int sign);
