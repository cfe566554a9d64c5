/* One virtual CPU and the thread that runs it. */
#pragma once

#include <linux/kvm.h>
#include <pthread.h>

#include "vmm/vm.h"

struct vcpu {
	struct vm *vm;
	unsigned index;
	int fd;
	struct kvm_run *run;
	size_t run_size;
	pthread_t thread;
	pid_t tid; /* once vcpu_spawn() has returned */
	bool has_thread;
	atomic_bool in_guest;
};

struct vcpu *vcpu_new(struct vm *vm, unsigned index, unsigned count, GError **error);
void vcpu_free(struct vcpu *vcpu);

/* Starts the thread, and waits for the result of its start hook. */
bool vcpu_spawn(struct vcpu *vcpu, GError **error);
void vcpu_join(struct vcpu *vcpu);
void vcpu_kick(const struct vcpu *vcpu);

enum vcpu_activity {
	VCPU_RUNNING,
	VCPU_HALTED,
	VCPU_NOT_STARTED,
};

/* These are for the hooks. The last two cost a system call. */
void vcpu_get_regs(const struct vcpu *vcpu, struct regs *regs);
void vcpu_jump(struct vcpu *vcpu, uint64_t ip, uint64_t sp);
void vcpu_resume_past_breakpoint(struct vcpu *vcpu);
enum vcpu_activity vcpu_activity(const struct vcpu *vcpu);
uint64_t vcpu_kernel_gs_base(const struct vcpu *vcpu);
