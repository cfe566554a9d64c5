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

struct counter_reading {
	uint64_t value;
	uint64_t enabled_ns;
	uint64_t running_ns; /* less, if other events had the hardware for a while */
};

/* Sets errno if it returns -1. */
int counter_open_fd(const struct perf_event_attr *attr, pid_t tid);
int counter_open_in_group(const struct perf_event_attr *attr, pid_t tid, int leader_fd);

/* @attr samples the IP and the period. Each overflow sends @signal to @tid, unless it is 0. */
bool counter_open(struct counter *counter, const struct perf_event_attr *attr, pid_t tid,
		  int signal, GError **error);
void counter_close(struct counter *counter);
void counter_enable(const struct counter *counter, bool enable);
struct counter_reading counter_read(int fd);

/* On a hybrid CPU each copy of an event runs only on its own cores, so together they make one. */
void counter_reading_join(struct counter_reading *whole, struct counter_reading copy);

/* Takes the oldest record from the ring. Safe on the sample path. */
bool counter_next(struct counter *counter, struct counter_record *record);
