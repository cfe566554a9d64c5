/* Perf events on one thread, and the rings of their overflows. */
#pragma once

#include "host/event/event.h"

/* Those of a plan, on one vCPU's thread. */
struct counter_set {
	unsigned count;
	struct counter {
		int fd;
		struct perf_event_mmap_page *ring;
		unsigned event;
		bool guest_only;
		bool is_pinned; /* in perf's sense: it takes no turns at a hardware counter */
		bool was_evicted;
		bool has_readings; /* in its overflows */
		bool has_host_stacks;
		uint64_t last_period; /* perf's at the last overflow taken, or 0 */
		uint64_t last_value;  /* the count at that overflow */
		uint64_t lost;	      /* overflows since then */
	} counters[FORMAT_MAX_EVENTS * EVENT_MAX_PMUS];
};

#define COUNTER_MAX_HOST_FRAMES 64

struct counter_record {
	enum {
		COUNTER_GUEST_OVERFLOW,
		COUNTER_HOST_OVERFLOW, /* or one that was noticed only after the guest had left */
		COUNTER_LOST,
		COUNTER_THROTTLED,
	} kind;
	uint64_t ip;
	uint64_t count; /* of events since the last overflow, or of overflows lost */
	unsigned host_depth;
	uint64_t host_frames[COUNTER_MAX_HOST_FRAMES]; /* in the host's kernel, innermost first */
};

struct counter_reading {
	uint64_t value;
	uint64_t enabled_ns;
	uint64_t running_ns; /* less, if other events had the hardware for a while */
};

/* Of each event, summed over the vCPUs. Any thread may add to it. */
struct counter_times {
	_Atomic uint64_t enabled_ns[FORMAT_MAX_EVENTS];
	_Atomic uint64_t running_ns[FORMAT_MAX_EVENTS];
	_Atomic uint32_t evicted_events;
};

/* Sets errno if it returns -1. */
int counter_open(const struct perf_event_attr *attr, pid_t tid, int leader_fd);
void counter_enable(int fd, bool enable);
struct counter_reading counter_read(int fd);

/* On a hybrid CPU each copy of an event runs only on its own cores, so together they make one. */
void counter_reading_join(struct counter_reading *whole, struct counter_reading copy);

/* Has the events of @plan count in the host too, and give its kernel's stack. */
void counter_want_host_stacks(struct event_plan *plan);

/*
 * Each overflow sends @signal to @tid, unless it is 0. With @pin_first, the first hardware event
 * keeps a counter, even one that the guest would want later. Close the set even if this fails.
 */
bool counter_set_open(struct counter_set *set, const struct event_plan *plan, pid_t tid, int signal,
		      bool pin_first, GError **error);
void counter_set_close(struct counter_set *set);
void counter_set_enable(struct counter_set *set, bool enable);

/* Sets each hardware event that has a rate to @share of the plan's. A fixed period stays. */
void counter_set_pace(const struct counter_set *set, const struct event_plan *plan, double share);

/* Whether perf, to keep a rate, has made a period so short that the guest would hardly run. */
bool counter_set_is_cramped(const struct counter_set *set, const struct event_plan *plan);

/* Call it once for a set, before it is closed. */
void counter_set_add_times(const struct counter_set *set, struct counter_times *times);

/* Names each event that had no counter for a part of the time. */
void counter_times_note(const struct counter_times *times, const struct event_plan *plan,
			GPtrArray *notes);

/* Takes the oldest record from the ring. Safe on the sample path. */
bool counter_next(struct counter *counter, struct counter_record *record);
