/* The process of any VMM that runs a KVM guest, as KVM itself knows it. Nothing here changes it. */
#pragma once

#include "base/json.h"
#include "host/attach/memory.h"

#define PROCESS_PREFIX "pid:"
#define PROCESS_MAX_VCPUS 4096

struct process_vcpu {
	int fd;		  /* our copy, which keeps @address good */
	int their_fd;	  /* its number in the process */
	uint64_t address; /* of the struct kvm_vcpu; 0 if there is no such vCPU */
	bool counted;	  /* for the target that only counts */
};

struct process {
	pid_t pid;
	int pidfd;
	unsigned vcpu_count;
	struct process_vcpu vcpus[PROCESS_MAX_VCPUS]; /* in the order of their making */
	struct kvm_view *kvm;
};

/* @name is for messages. An encrypted guest is refused. */
struct process *process_open(pid_t pid, const char *name, GError **error);
void process_free(struct process *process);
DEFINE_OWNED(process);

/* The one process with "-uuid @uuid" among its arguments, or 0. */
pid_t process_find_by_uuid(const char *uuid);

/* A number on the line @label of /proc/@tid/status, or 0. */
uint64_t process_status(pid_t tid, const char *label, unsigned base);

/* Adds the vCPUs that were plugged in. */
void process_find_new_vcpus(struct process *process);

/* The guest's RAM, of struct memory_range; or NULL if it is as at the last call. */
GArray *process_new_ranges(struct process *process);

/* The thread that runs the vCPU; 0 if it has none, or has never run. */
pid_t process_vcpu_thread(const struct process *process, unsigned vcpu);

enum vcpu_fact {
	VCPU_IS_IN_KVM, /* its thread is, and not in the VMM's code */
	VCPU_IS_PREEMPTED,
	VCPU_MP_STATE,
	VCPU_EXITS,
	VCPU_IS_IN_NESTED_GUEST,
	VCPU_NESTED_ENTRIES,
	VCPU_KERNEL_GS_BASE, /* while it is out of the guest; 0 if that is not known */
	VCPU_FACT_COUNT,
};

uint64_t process_vcpu_fact(const struct process *process, unsigned vcpu, enum vcpu_fact fact);

/* An object of KVM's exit counters. */
json_object *process_vcpu_exits(const struct process *process, unsigned vcpu);
