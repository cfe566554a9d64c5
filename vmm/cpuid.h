/* The CPU that the guest sees: all that KVM supports, as one package of single-threaded cores. */
#pragma once

#include <linux/kvm.h>
#include <stdbool.h>

struct vm;

/*
 * KVM reports the caches of the core that asks, so a machine asks once for all of its vCPUs. NULL,
 * with errno, if it fails.
 */
struct kvm_cpuid2 *cpuid_supported(int kvm_fd);

/* Turns what KVM reports into the leaves of one vCPU. @cpuid has room for two more. */
void cpuid_fit(struct kvm_cpuid2 *cpuid, unsigned index, unsigned count, bool tsc_deadline,
	       bool hides_hypervisor);

/* Sets errno if it fails. */
bool cpuid_set(const struct vm *vm, int vcpu_fd, unsigned index, unsigned count);
bool cpuid_has_pmu(const struct kvm_cpuid2 *cpuid);
bool cpuid_has_five_levels(const struct kvm_cpuid2 *cpuid);
