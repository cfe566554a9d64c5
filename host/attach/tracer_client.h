/* Our side of the tracer, which stops the vCPUs of a process. For one thread at a time. */
#pragma once

#include "base/child.h"
#include "host/attach/process.h"
#include "host/helpers/tracer/tracer.h"

struct tracer_client {
	const struct process *process;
	struct child tracer;
	int fd;	     /* readable when there is news */
	bool lost;   /* the tracer has ended */
	int refusal; /* the errno with which the kernel refused it a thread, or 0 */
	struct tracer_shared *shared;
	pid_t tids[PROCESS_MAX_VCPUS]; /* 0 for a vCPU that is not traced */
};

/* Traces every vCPU that has a thread. @name is for messages. */
struct tracer_client *tracer_client_open(const struct process *process, const char *name,
					 GError **error);

/* Returns once the threads are as they were found. */
void tracer_client_free(struct tracer_client *client);
DEFINE_OWNED(tracer_client);

/* Has the tracer let go of everything, and end. */
void tracer_client_leave(const struct tracer_client *client);

/* Fails if the tracer has ended, or was refused a thread. */
bool tracer_client_check(const struct tracer_client *client, const char *name, GError **error);

/* Traces a vCPU that was not, if it has a thread by now. Returns whether it does. */
bool tracer_client_seize(struct tracer_client *client, unsigned vcpu);

/* @kind is that of a struct tracer_request. */
void tracer_client_ask(const struct tracer_client *client, unsigned kind, unsigned vcpu);

/* From now on, the signal of the counter @fd stops the vCPU. */
void tracer_client_add_counter(const struct tracer_client *client, unsigned vcpu, int fd);

/* Never waits. A stop needs its TRACER_RESUME. */
bool tracer_client_next(struct tracer_client *client, struct tracer_news *news);

/*
 * Waits until @vcpu is stopped, and resumes any other that stops. Fails if it stays out of the
 * guest, as when that is paused.
 */
bool tracer_client_stop_vcpu(struct tracer_client *client, unsigned vcpu, struct regs *regs);
