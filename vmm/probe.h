/* Finding out whether KVM can run a kernel here, and at what cost, by running a little code. */
#pragma once

#include "base/bytes.h"

struct probe_result {
	uint64_t exit_ns; /* the cost of one exit to the VMM and back */
	bool has_pmu;
};

/* Takes at most a second and a half. */
bool probe_kvm(struct probe_result *result, GError **error);

#define PROBE_JUMPS 2048

/* The times of an exit to the VMM, and of two passes through PROBE_JUMPS jumps just after it. */
struct probe_jumps {
	uint64_t exit_ns;
	uint64_t first_ns; /* the longer one, if the host flushes the branch predictor */
	uint64_t second_ns;
};

bool probe_predictor(struct probe_jumps *result, GError **error);
