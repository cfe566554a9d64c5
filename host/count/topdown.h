/* Level 1 of the top-down method: which events a CPU needs for it, and the formulas. */
#pragma once

#include "base/owned.h"
#include "host/event/pmu.h"

#define TOPDOWN_MAX_EVENTS 6

enum topdown_method {
	TOPDOWN_NONE,
	TOPDOWN_INTEL_EVENTS,  /* before Ice Lake */
	TOPDOWN_INTEL_METRICS, /* its events must be one group, led by the first */
	TOPDOWN_AMD,
	TOPDOWN_MODEL,
};

#define TOPDOWN_MODEL_EVENTS 4

extern const char *const topdown_model_events[TOPDOWN_MODEL_EVENTS];

enum topdown_share {
	TOPDOWN_RETIRING,
	TOPDOWN_BAD_SPECULATION,
	TOPDOWN_FRONTEND_BOUND,
	TOPDOWN_BACKEND_BOUND,
	TOPDOWN_SMT_CONTENTION, /* on AMD alone */
	TOPDOWN_SHARE_COUNT,
};

struct topdown {
	enum topdown_method method;
	uint32_t pmu_type;
	unsigned count;
	struct topdown_event {
		const char *name;
		uint64_t config;
		double slots; /* for each count */
	} events[TOPDOWN_MAX_EVENTS];
};

struct topdown_cpu {
	bool amd;
	unsigned family;
	unsigned model;
};

struct topdown_cpu topdown_host_cpu(void);

/* On a hybrid CPU it takes the performance cores. */
bool topdown_plan(struct topdown *topdown, const char *sysfs, struct topdown_cpu cpu,
		  GError **error);

/* From the count of each event. Returns how many of @shares it has set: none without slots. */
unsigned topdown_shares(const struct topdown *topdown, const uint64_t *counts,
			double shares[TOPDOWN_SHARE_COUNT]);
