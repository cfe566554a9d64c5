/* From the names of events to what will really drive the samples on this host. */
#pragma once

#include <linux/perf_event.h>

#include "host/event/pinning.h"
#include "host/model/counts.h"
#include "host/probe/rules.h"

#define EVENT_MAX_PMUS 4
#define EVENT_DEFAULT_HZ 997
#define EVENT_MAX_HZ 100000

/* What a guest must have for an event. It is also what takes the event's samples. */
enum event_need {
	NEED_TIMER,    /* a vCPU can be stopped at any moment */
	NEED_COUNTERS, /* the host's perf events see the guest's code */
	NEED_SITES,    /* probes can be placed */
	NEED_EXITS,
	NEED_EXIT_COUNTS, /* KVM keeps statistics of its vCPUs */
	NEED_INSTRUCTION_CLOCK,
	NEED_MODEL,
	NEED_COUNT
};

/* A kind of event. names.c lists them. */
struct event_class {
	const char *name; /* NULL if it has many, as tracepoints do */
	const char *description;
	const char *unit; /* "events" or "ns" */
	enum event_need need;
	unsigned traits; /* enum event_trait */
	const char *alias;
	bool exact;
	bool every_hit; /* it ignores a period: its sums would be wrong with hits left out */
	bool alone;	/* it refuses a rate, and any other event in its run */
	const char *const *stand_ins; /* honest ones, the best first; NULL if there is none */

	/* With NEED_COUNTERS. */
	bool hardware; /* else one of the host's perf clocks */
	uint64_t config;
	uint64_t least_period; /* below which the guest would do little but exit */

	const struct probe_ops *probe; /* with NEED_SITES */
};

#define EVENT_NO_EMULATED_COUNTERS \
	"QEMU's emulator has no counters\nThey need KVM: 'tprof-vm doctor' says how to get it."

struct event {
	char *requested;
	char *used;
	char *fallback;			 /* why another event stands in, and the fix; else NULL */
	const struct event_class *class; /* of the event that is used */
	uint64_t period;		 /* of an exact event */
	/* If the period is not 0, the emulator's plugin takes stacks by this count. */
	enum model_count model_count;
	uint64_t model_period;
	/* For perf: one for each kind of core that has it. */
	unsigned attr_count;
	struct perf_event_attr attrs[EVENT_MAX_PMUS];
};

struct event_request {
	char *const *names;
	uint64_t hz;		 /* 0 if not given */
	uint64_t period;	 /* 0 if not given */
	const uint64_t *periods; /* of each event, where it is not 0; may be NULL */
	uint64_t default_hz;
	/*
	 * By need: why this guest lacks it, and the fix, or NULL. For an exact event that is the
	 * whole error, and for another the reason in a longer message. NULL if it lacks nothing.
	 */
	const char *const *missing;
	bool strict;
	bool leaves_only; /* events by time or counter keep no callers */
	bool totals_only; /* no sample is looked at */
};

struct event_plan {
	unsigned count;
	struct event events[FORMAT_MAX_EVENTS];
	uint32_t timer_events; /* a bit for each event that the timer drives */
	uint64_t timer_period_ns;
	struct event_rules rules;
	struct pinning pinning;
};

/* Checks the names alone, which is quick and needs no permission. */
bool event_check_names(char *const *names, GError **error);

/* Whether one of @names has @need, for choosing a guest before there is a plan. */
bool event_names_need(char *const *names, enum event_need need);

/* Tries each event, and falls back to a stand-in where that is honest. */
bool event_plan_make(struct event_plan *plan, const struct event_request *request, GError **error);
void event_plan_clear(struct event_plan *plan);

/* A bit for each event that has @need. */
uint32_t event_plan_events(const struct event_plan *plan, enum event_need need);

/* The functions that an option names, for the event that it stands for. */
struct event_globs {
	const struct event_class *class;
	char *const *patterns; /* or NULL */
};

/* What the events that have NEED_SITES are to probe. The last of @globs has no class. */
struct rules *event_plan_probes(const struct event_plan *plan, const struct kernel *kernel,
				const struct event_globs *globs, GError **error);

bool event_plan_has_hardware(const struct event_plan *plan);

/* Why perf_event_open() failed with @number, and the fix. */
char *event_explain_errno(int number, const struct perf_event_attr *attr);

/* Why @name cannot be counted on this host with KVM, and the fix; NULL if it can. */
char *event_unsupported_reason(const char *name);
