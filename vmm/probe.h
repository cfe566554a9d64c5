/* Finding out whether KVM can run a kernel here, by running a little of what kernels do. */
#pragma once

#include "x86/bytes.h"

struct probe_result {
	uint64_t exit_ns; /* the cost of one exit to the VMM and back */
	bool has_pmu;
};

/* Takes at most a second and a half. */
bool probe_kvm(struct probe_result *result, GError **error);
