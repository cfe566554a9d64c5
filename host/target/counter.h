/* A perf event on one thread, and the ring of its overflows. */
#pragma once

#include <linux/perf_event.h>

#include "x86/bytes.h"

struct counter {
	int fd;
	struct perf_event_mmap_page *ring;
	unsigned event; /* the caller's number for it */
};

struct counter_record {
	enum {
		COUNTER_GUEST_OVERFLOW,
		COUNTER_HOST_OVERFLOW, /* only software events fire outside the guest */
		COUNTER_LOST,
		COUNTER_THROTTLED,
	} kind;
	uint64_t ip;
	uint64_t count; /* the period, or the number lost */
};

struct counter_times {
	uint64_t enabled_ns;
	uint64_t running_ns; /* less, if other events had the hardware for a while */
};

/* Sets errno if it returns -1. */
int counter_open_fd(const struct perf_event_attr *attr, pid_t tid);

/* @attr samples the IP and the period. Each overflow sends @signal to @tid, unless it is 0. */
bool counter_open(struct counter *counter, const struct perf_event_attr *attr, pid_t tid,
		  int signal, GError **error);
void counter_close(struct counter *counter);
void counter_enable(const struct counter *counter, bool enable);
struct counter_times counter_times(const struct counter *counter);

/* Takes the oldest record from the ring. Safe on the sample path. */
bool counter_next(struct counter *counter, struct counter_record *record);
