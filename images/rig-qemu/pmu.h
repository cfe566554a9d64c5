/* The state of one CPU's PMU. QEMU compiles the files of this folder; see `insert`. */
#pragma once

#define PMU_COUNTERS 6

/* A mode is a sum of these. */
#define PMU_MODE_USER 1
#define PMU_MODE_GUEST 2
#define PMU_MODES 4

/* A budget holds instructions in its upper half and blocks in its lower, to charge both at once. */
#define PMU_INSTRUCTION_SHIFT 32

struct pmu {
	int64_t left[PMU_MODES];
	int64_t granted[PMU_MODES];
	uint64_t selectors[PMU_COUNTERS];
	uint64_t counts[PMU_COUNTERS];
};

struct CPUArchState;

/* Each returns whether ECX names one of the PMU's registers. */
bool pmu_read_msr(struct CPUArchState *env);
bool pmu_write_msr(struct CPUArchState *env);

void pmu_interrupt(DeviceState *apic);
