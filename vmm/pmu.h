/* The PMU that KVM gives a guest. */
#pragma once

#include <stdbool.h>

/* Such a PMU is the guest's alone while it runs, and perf then refuses to count any guest's code.
 */
bool pmu_is_mediated(void);

/* Before the machine has a vCPU. */
bool pmu_take_away(int vm_fd);
