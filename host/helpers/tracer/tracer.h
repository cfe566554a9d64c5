/*
 * The tracer is a process of its own, which stops one vCPU's thread at a time with ptrace. A traced
 * thread stops at each of the VMM's own signals, so a tracer that was stopped would freeze the
 * guest. This one is out of the terminal's reach, and never waits for its client. If it is killed,
 * the kernel lets the threads go.
 *
 * Its argument is the VMM's process id.
 */
#pragma once

#include <signal.h>

#include "base/clock.h"
#include "host/sample/pauses.h"
#include "x86/regs.h"

#define TRACER_MAX_VCPUS 4096
#define TRACER_MAX_COUNTERS 64 /* on each */
#define TRACER_LONGEST_STOP_NS (100 * NS_PER_MS)

/* It stops a thread that is traced, and by default does nothing to one that is not. */
#define TRACER_SIGNAL SIGURG

enum tracer_fd {
	TRACER_FD_CLIENT = 3, /* packets: requests come, and news goes */
	TRACER_FD_SHARED,
	TRACER_FD_PROCESS, /* a pidfd */
};

struct tracer_shared {
	struct pauses pauses;
	atomic_bool let_go[TRACER_MAX_VCPUS];	    /* resumed before the client had finished */
	atomic_bool counters_off[TRACER_MAX_VCPUS]; /* by the tracer, as a stop got no answer */
};

struct tracer_request {
	enum {
		TRACER_SEIZE,	    /* a failure is answered by TRACER_GONE */
		TRACER_ADD_COUNTER, /* whose TRACER_SIGNAL stops the vCPU too */
		TRACER_STOP,
		TRACER_RESUME, /* answers each stop; until then the vCPU has no other */
	} kind;
	unsigned vcpu;
	pid_t tid;
	int fd; /* the vCPU's in the VMM, or the counter's in the client */
};

struct tracer_news {
	enum {
		TRACER_IN_GUEST, /* it is stopped, and @regs are valid */
		TRACER_IN_VMM,	 /* it was in the VMM's code, and runs on */
		TRACER_GONE,
	} kind;
	unsigned vcpu;
	int error; /* why it could not be seized; 0 if its thread has ended */
	uint64_t stopped_ns;
	struct regs regs;
};
