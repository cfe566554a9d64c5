/* Holding the vCPUs of a process, one at a time: our side of the tracer. For one thread at a time.
 */
#pragma once

#include "base/child.h"
#include "host/helpers/tracer/tracer.h"
#include "host/target/attach/process.h"

struct holder {
	const struct process *process;
	struct child tracer;
	int fd;	     /* readable when there is news */
	bool lost;   /* the tracer has ended */
	int refusal; /* the errno with which the kernel refused it a thread, or 0 */
	struct tracer_shared *shared;
	pid_t tids[PROCESS_MAX_VCPUS]; /* 0 for a vCPU that is not traced */
};

/* Traces every vCPU that has a thread. @name is for messages. */
struct holder *holder_open(const struct process *process, const char *name, GError **error);

/* Returns once the threads are as they were found. */
void holder_free(struct holder *holder);
DEFINE_OWNED(holder);

/* Has the tracer let go of everything, and end. */
void holder_leave(const struct holder *holder);

/* Fails if the tracer has ended, or was refused a thread. */
bool holder_check(const struct holder *holder, const char *name, GError **error);

/* Traces a vCPU that was not, if it has a thread by now. Returns whether it does. */
bool holder_seize(struct holder *holder, unsigned vcpu);

/* @kind is that of a struct tracer_request. */
void holder_ask(const struct holder *holder, unsigned kind, unsigned vcpu);

/* Its signal is to hold the vCPU. */
void holder_add_counter(const struct holder *holder, unsigned vcpu, int fd);

/* Never waits. A stop needs its TRACER_RELEASE. */
bool holder_next(struct holder *holder, struct tracer_news *news);

/*
 * Waits until @vcpu is held, and passes over the stops of the others. Fails if it stays out of the
 * guest, as when that is paused.
 */
bool holder_hold(struct holder *holder, unsigned vcpu, struct regs *regs);
