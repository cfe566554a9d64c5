/* Something that runs a guest, and stops its vCPUs to give their registers to the sampler. */
#pragma once

#include "host/event/event.h"
#include "host/guest/machine.h"
#include "host/profile/facts.h"
#include "host/sample/pauses.h"
#include "host/sample/sampler.h"
#include "vmm/ram.h"

enum target_end {
	TARGET_OFF_OR_RESET, /* on QEMU also a triple fault; the console tells them apart */
	TARGET_TRIPLE_FAULT,
	TARGET_STOPPED, /* by us */
	TARGET_FAILED,
};

enum target_mode {
	TARGET_RUN,  /* the guest runs undisturbed */
	TARGET_LOOK, /* its vCPUs are stopped for sampler_enter() alone */
	TARGET_SAMPLE,
};

struct target {
	const struct target_ops *ops;
	struct guest_ram ram;
	int end_fd;	  /* readable once the guest has ended */
	GPtrArray *notes; /* of char *: what a reader of the profile should know; the caller's */
	const struct pauses *pauses; /* those that sampling causes in a running guest; or NULL */
};

/* What counting needs of a target. */
struct target_vcpus {
	unsigned count;
	pid_t *tids; /* the caller frees it */
	/* With NEED_EXIT_COUNTS: an array of KVM's counters, an object per vCPU; or NULL. */
	json_object *(*read_exits)(void *context);
	void *context;
};

/* Whether KVM's statistic @name is about exits. */
static inline bool target_is_exit_counter(const char *name)
{
	return g_str_has_suffix(name, "exits") || strcmp(name, "hypercalls") == 0 ||
	       strcmp(name, "insn_emulation") == 0 || strcmp(name, "pf_taken") == 0;
}

/* The emulator can run all vCPUs on the first one's thread. */
static inline bool target_vcpu_shares_thread(const struct target_vcpus *vcpus, unsigned vcpu)
{
	return vcpu && vcpus->tids[vcpu] == vcpus->tids[0];
}

struct probes;
struct guest;

struct target_config {
	struct guest *guest;
	const struct machine *machine; /* the guest's */
	const struct event_plan *events;
	struct sampler *sampler; /* NULL if nothing will be sampled */
	GPtrArray *notes;
	struct probes *probes;	    /* or NULL */
	struct run_facts *facts;    /* for what the target adds to the recording as it stops */
	struct target_vcpus *vcpus; /* for the target to fill in */
};

struct target_ops {
	const char *missing[NEED_COUNT]; /* as in struct event_request */

	/* Does all that can fail. A guest of our own is left before its first instruction. */
	struct target *(*create)(const struct target_config *config, GError **error);
	void (*set_mode)(struct target *target, enum target_mode mode);
	void (*start)(struct target *target);
	/* Fails once the machine has let the guest down, as with a full disk; may be NULL. */
	bool (*check)(struct target *target, GError **error);
	/* Ends a guest of our own if it has not ended. Sets @error for TARGET_FAILED. */
	enum target_end (*stop)(struct target *target, GError **error);
	void (*destroy)(struct target *target);
	void (*flush)(struct target *target); /* NULL if samples always reach the sampler at once */
	void (*reset)(struct target *target); /* forgets what it sums by itself; may be NULL */
	/* Whether every vCPU is halted with interrupts off. Only for a guest of our own. */
	bool (*is_halted)(struct target *target);
	/* Gives up the rights that the run needs no longer; may be NULL. */
	bool (*confine)(GError **error);
};

/* Has @target give the sampler what it has gathered so far. */
static inline void target_flush(struct target *target)
{
	if (target->ops->flush)
		target->ops->flush(target);
}
