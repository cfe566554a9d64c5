/* From the names of events to what will really drive the samples on this host. */
#pragma once

#include <linux/perf_event.h>
#include <sched.h>

#include "host/profile/format.h"

#define EVENT_MAX_PMUS 4
#define EVENT_DEFAULT_HZ 997
#define EVENT_MAX_HZ 100000

enum event_source {
	EVENT_TIMER,
	EVENT_SOFTWARE, /* the host's perf clocks */
	EVENT_HARDWARE,
	/* These are exact. */
	EVENT_PROBE,
	EVENT_EXITS,
	EVENT_INSTRUCTIONS, /* as QEMU's emulator counts them */
};

enum event_probe {
	PROBE_NONE,
	PROBE_CALLS,
	PROBE_FUNCTION,
	PROBE_FAULTS,
	PROBE_SWITCHES,
	PROBE_OFF_CPU,
	PROBE_TRACEPOINT,
};

#define EVENT_PROBE_PREFIX "probe:"
#define EVENT_NO_EMULATED_COUNTERS \
	"QEMU's emulator has no counters\nThey need KVM: 'tprof-vm doctor' says how to get it."

struct event {
	char *requested;
	char *used;
	char *fallback; /* why another event stands in, and the fix; else NULL */
	enum event_source source;
	enum event_probe probe;
	uint64_t period; /* of an exact event */
	/* For perf: one for each kind of core. */
	unsigned attr_count;
	struct perf_event_attr attrs[EVENT_MAX_PMUS];
};

struct event_request {
	char *const *names;
	uint64_t hz;		 /* 0 if not given */
	uint64_t period;	 /* 0 if not given */
	const uint64_t *periods; /* of each event, where it is not 0; may be NULL */
	uint64_t default_hz;
	const char *no_counters; /* why the target has none, and the fix; else NULL */
	bool no_timer;		 /* the target cannot stop a vCPU, so cpu-clock is the stand-in */
	bool strict;
};

struct event_plan {
	unsigned count;
	struct event events[FORMAT_MAX_EVENTS];
	uint32_t timer_events; /* a bit for each event that the timer drives */
	uint64_t timer_period_ns;
	uint32_t exact_events;
	/* Those with :k or :u that no hardware filters. */
	uint32_t kernel_only_events;
	uint32_t user_only_events;
	/* An event that only one kind of core has keeps the vCPUs on those cores. */
	char *pinned_to;
	cpu_set_t pinned_cpus;
};

/* Checks the names alone, which is quick and needs no permission. */
bool event_check_names(char *const *names, GError **error);

/* Tries each event, and falls back to the timer where that is honest. */
bool event_plan_make(struct event_plan *plan, const struct event_request *request, GError **error);
void event_plan_clear(struct event_plan *plan);

/* A bit for each event of that kind. */
uint32_t event_plan_events(const struct event_plan *plan, enum event_source source);
uint32_t event_plan_probes(const struct event_plan *plan, enum event_probe probe);

/* Why perf_event_open() failed with @number, and the fix. */
char *event_explain_errno(int number, const struct perf_event_attr *attr);

/* Why @name cannot be counted on this host with KVM, and the fix; NULL if it can. */
char *event_obstacle(const char *name);
