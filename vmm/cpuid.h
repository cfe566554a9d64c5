/* The CPU that the guest sees: all that KVM supports, as one package of single-threaded cores. */
#pragma once

#include <stdbool.h>

/* Sets errno if it fails. */
bool cpuid_set(int kvm_fd, int vcpu_fd, unsigned index, unsigned count);
bool cpuid_has_pmu(int kvm_fd);
