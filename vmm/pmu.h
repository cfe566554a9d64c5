/* The PMU that KVM gives a guest. */
#pragma once

#include <stdbool.h>

/*
 * A mediated PMU belongs to the guest alone while that runs, and the host's perf then refuses to
 * count any guest's code.
 */
bool pmu_is_mediated(void);

/* Leaves the guest without a PMU. It works only before the machine has a vCPU. */
bool pmu_take_away(int vm_fd);
