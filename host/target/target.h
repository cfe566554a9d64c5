/* Something that runs a guest, and stops its vCPUs to give their registers to the sampler. */
#pragma once

#include "host/profile/info.h"
#include "host/record/sampler.h"
#include "host/target/event.h"
#include "host/target/machine.h"
#include "vmm/ram.h"

enum target_end {
	TARGET_OFF_OR_RESET, /* on QEMU also a triple fault; the console tells them apart */
	TARGET_TRIPLE_FAULT,
	TARGET_STOPPED, /* by us */
	TARGET_FAILED,
};

enum target_mode {
	TARGET_RUN,  /* the guest runs undisturbed */
	TARGET_LOOK, /* its vCPUs are stopped for sampler_look() alone */
	TARGET_SAMPLE,
};

struct target {
	const struct target_ops *ops;
	const char *accel;
	struct guest_ram ram;
	int end_fd;	  /* readable once the guest has ended */
	GPtrArray *notes; /* of char *: what a reader of the profile should know; the caller's */
};

/* What counting needs of a target. */
struct target_vcpus {
	unsigned count;
	pid_t *tids; /* the caller frees it */
	/* An array with an object of KVM's exit counters for each vCPU, or NULL. Is NULL on TCG. */
	json_object *(*read_exits)(void *context);
	void *context;
};

/* The emulator can run all vCPUs on the first one's thread. */
static inline bool target_vcpu_shares_thread(const struct target_vcpus *vcpus, unsigned vcpu)
{
	return vcpu && vcpus->tids[vcpu] == vcpus->tids[0];
}

struct attachment;
struct probes;

struct target_config {
	const struct machine *machine; /* to boot, or */
	struct attachment *attachment; /* a guest that already runs */
	const struct event_plan *events;
	struct sampler *sampler; /* NULL if nothing will be sampled */
	GPtrArray *notes;
	struct probes *probes;	    /* or NULL */
	uint64_t exit_ns;	    /* on KVM: what one exit costs */
	json_object *facts;	    /* for what the target adds to the recording as it stops */
	struct target_vcpus *vcpus; /* for the target to fill in */
};

struct target_ops {
	/* Does all that can fail. A guest of our own is left before its first instruction. */
	struct target *(*create)(const struct target_config *config, GError **error);
	void (*set_mode)(struct target *target, enum target_mode mode);
	void (*start)(struct target *target);
	/* Ends a guest of our own if it has not ended. Sets @error for TARGET_FAILED. */
	enum target_end (*stop)(struct target *target, GError **error);
	void (*destroy)(struct target *target);
	void (*flush)(struct target *target); /* NULL if samples always reach the sampler at once */
	void (*reset)(struct target *target); /* forgets what it sums by itself; may be NULL */
};

/* Has @target give the sampler what it has gathered so far. */
static inline void target_flush(struct target *target)
{
	if (target->ops->flush)
		target->ops->flush(target);
}

extern const struct target_ops target_kvm;
extern const struct target_ops target_qemu;
extern const struct target_ops target_attached;
extern const struct target_ops target_attached_perf;
extern const struct target_ops target_watched;

/* The path of QEMU, which the caller frees. */
char *target_qemu_find(GError **error);
