/* The tracepoints of a wait for a lock. Both have the field lock_addr, and the first has flags. */
#pragma once

#define CONTENTION_BEGIN "lock:contention_begin"
#define CONTENTION_END "lock:contention_end"

/* From include/trace/events/lock.h. */
enum {
	LCB_SPIN = 1,
	LCB_READ = 2,
	LCB_WRITE = 4,
	LCB_RT = 8,
	LCB_PERCPU = 16,
	LCB_MUTEX = 32
};
