/*
 * The sampler knows the guest's kernel, and has a ring for the samples of each vCPU. Each vCPU is
 * used by one thread at a time. sample.h tells how a sample is made.
 */
#pragma once

#include "host/profile/filter.h"
#include "host/profile/format.h"
#include "host/sample/codemap.h"
#include "host/sample/guest_clock.h"
#include "host/sample/ring.h"
#include "host/sample/vcpu_stop.h"
#include "symbols/debug/debug_file.h"

struct sampler;

/* How sample_emit() treats the events of a run. Each set has a bit for each event. */
struct event_rules {
	uint32_t exact;	   /* none may be lost, so the vCPU waits for room in its ring */
	uint32_t filtered; /* the filter applies to their fields */
	uint32_t kernel_only, user_only, leaves_only;
	uint64_t periods[FORMAT_LAST_LOOK + 1]; /* above 1, only every Nth hit is a sample */
};

struct sampler_config {
	const struct kernel *kernel;
	unsigned vcpus;
	struct guest_clock *clock;
	struct event_rules events;
	struct file_resolver files;
	struct debug_search search; /* for the types of data; its places are taken over */
	bool may_reboot;

	/* These may be NULL. */
	const struct filter *filter;
	struct supplied *supplied;
	struct code *host; /* its kernel, for CAPTURE_HOST; it is taken over */
};

struct sampler *sampler_new(const struct sampler_config *config);
void sampler_free(struct sampler *sampler);
DEFINE_OWNED(sampler);

/* Its @kernel is the one that runs now. */
const struct sampler_config *sampler_config(const struct sampler *sampler);
const struct layout *sampler_layout(const struct sampler *sampler);
struct codemap *sampler_codemap(struct sampler *sampler);

/* It must be set before the first stop. */
void sampler_set_ram(struct sampler *sampler, struct guest_ram ram);
const struct guest_ram *sampler_ram(const struct sampler *sampler);

/* Whether the guest, which may reboot, last ran a kernel that the sampler does not know. */
bool sampler_saw_unknown_kernel(const struct sampler *sampler);

/* The guest has booted @kernel. No sample may be under way. */
void sampler_set_kernel(struct sampler *sampler, const struct kernel *kernel);

/* The guest, as one vCPU sees it. All but the first three members hold for one stop. */
struct sampler_vcpu {
	struct sampler *sampler;
	unsigned index;
	struct percpu percpu;
	const struct vcpu_stop *stop;
	const struct regs *regs; /* those of @stop */
	bool has_kernel;	 /* the memory of Linux is in reach */
	struct guest_memory memory;
	struct codemap_view view;
};

/* Begins a stop. It also looks for the kernel, and for the task of sampler_calibrate(). */
struct sampler_vcpu *sampler_enter(struct sampler *sampler, const struct vcpu_stop *stop);

/* For what reads nothing of the guest. */
struct sampler_vcpu *sampler_vcpu(const struct sampler *sampler, unsigned index);

/* A vCPU that the guest does not have, by which the session's thread makes samples. */
struct sampler_vcpu *sampler_spare_vcpu(const struct sampler *sampler);

/* The address of the running task, or 0. */
static inline uint64_t sampler_current_task(struct sampler_vcpu *vcpu)
{
	return task_current(&vcpu->memory, &vcpu->percpu);
}

/* Whether the kernel_gs_base of @stop is worth a system call. */
bool sampler_needs_kernel_gs(const struct sampler *sampler, const struct vcpu_stop *stop);

struct guest_time sampler_now(const struct sampler *sampler);

/* For the writer. Only it may take records out. */
struct ring *sampler_ring(struct sampler_vcpu *vcpu);

void sampler_count_loss(struct sampler_vcpu *vcpu, enum loss loss, uint64_t count);
uint64_t sampler_losses(const struct sampler *sampler, enum loss loss);

/* Starts to count every Nth hit anew. */
void sampler_reset(struct sampler *sampler);

/* The run may time out from @host_ns on. Then each spin keeps its stack, which may be a hang's. */
void sampler_expect_timeout(struct sampler *sampler, uint64_t host_ns);

/* The run has timed out. Each vCPU is now to show where it is, even if no event is by time. */
void sampler_begin_last_look(struct sampler *sampler);
bool sampler_is_at_last_look(const struct sampler *sampler);

/* For a kernel without type data: learns where it keeps its tasks, once a vCPU runs @task. */
void sampler_calibrate(struct sampler *sampler, const struct calibration_task *task);
bool sampler_give_up_calibration(struct sampler *sampler); /* returns false if it already had */
bool sampler_is_calibrating(const struct sampler *sampler);
bool sampler_knows_tasks(const struct sampler *sampler);
