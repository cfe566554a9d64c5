/* The host's core PMUs: one, or one for each kind of core of a hybrid CPU. */
#pragma once

#include "host/event/event.h"

#define PMU_SYSFS "/sys/bus/event_source/devices"
#define PMU_MISSING                                                                               \
	"this host has no hardware PMU\nRun on bare metal, or in a VM whose hypervisor passes a " \
	"PMU on."

struct pmu {
	const char *name;
	uint32_t type;
	cpu_set_t cpus; /* empty unless the CPU is hybrid */
};

struct pmu_list {
	unsigned count;
	struct pmu pmus[EVENT_MAX_PMUS];
	bool (*lacks)(const struct perf_event_attr *attr); /* asks the host's kernel */
};

/* The text of a file in @pmu's folder, or NULL. */
char *pmu_read_attribute(const char *sysfs, const char *pmu, const char *attribute);

void pmu_list_read(struct pmu_list *list, const char *sysfs);

/* Whether perf_event_open() has failed with @number since the PMU has no such event. */
bool pmu_errno_is_absence(int number);

/*
 * A PMU's counters read zero while the thread runs on another kind of core. So a generic event
 * gets a copy for each PMU that has it. Returns a bit for each PMU of @list that has not.
 */
unsigned pmu_spread(const struct pmu_list *list, const struct perf_event_attr *attr,
		    struct event *event);
