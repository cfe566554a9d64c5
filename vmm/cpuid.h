/* The CPU that the guest sees: all that KVM supports, as one package of single-threaded cores. */
#pragma once

#include <linux/kvm.h>
#include <stdbool.h>

/* Turns what KVM reports into the leaves of one vCPU. @cpuid has room for two more. */
void cpuid_fit(struct kvm_cpuid2 *cpuid, unsigned index, unsigned count, bool tsc_deadline,
	       bool hides_hypervisor);

/* Sets errno if it fails. */
bool cpuid_set(int kvm_fd, int vcpu_fd, unsigned index, unsigned count, bool hides_hypervisor);
bool cpuid_has_pmu(int kvm_fd);
bool cpuid_has_five_levels(int kvm_fd);
