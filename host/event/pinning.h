/* Keeping the vCPUs on those cores of a hybrid CPU that have all the events of a run. */
#pragma once

#include <sched.h>

#include "base/bytes.h"

struct pmu_list;

/* All zero while any core will do. */
struct pinning {
	unsigned barred; /* a bit for each PMU of the list that lacks an event */
	char names[64];	 /* of the other PMUs */
	cpu_set_t cpus;	 /* and their cores */
};

#define PINNING_CONFLICT                                              \
	"another event keeps the vCPUs on a different kind of core\n" \
	"Give the two to separate runs."

/* Adds an event that the PMUs in @lacking lack. False, with no change, if no PMU would be left. */
bool pinning_add(struct pinning *pinning, const struct pmu_list *list, unsigned lacking);

/* Keeps the thread of a vCPU of our own on those of its cores that have the events. */
bool pinning_apply(const struct pinning *pinning, pid_t tid, GError **error);

/* An attached guest is never moved, since it would stay so if we were killed. It must be there. */
bool pinning_check(const struct pinning *pinning, pid_t tid, GError **error);

void pinning_note(const struct pinning *pinning, GPtrArray *notes);
