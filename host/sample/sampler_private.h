/* The inside of the sampler, for this folder alone. */
#pragma once

#include "host/sample/initcall.h"
#include "host/sample/sample.h"

/* Leaves whose function's bytes are in the recording, so that most samples look up no symbol. */
#define SEEN_LEAVES 4096

#define FULL_RING_WAIT_US 1000

struct vcpu_state {
	struct sampler_vcpu vcpu;
	struct ring ring;
	_Atomic uint64_t losses[LOSS_COUNT];
	struct initcall_cache initcalls;
	uint64_t spin_sp_gva; /* 0 unless the last sample found it spinning */
	uint64_t spin_since_host_ns;
	uint32_t seen_leaves[SEEN_LEAVES];
};

struct sampler {
	struct sampler_config config;
	struct guest_ram ram;
	struct codemap codemap;
	struct vcpu_state **states;   /* of each vCPU, and then of the spare one */
	_Atomic uint32_t file_number; /* of the file that the run is being written to */
	uint64_t timeout_host_ns;
	atomic_bool at_last_look;
	bool saw_unknown_kernel; /* one thread samples all vCPUs of a guest that may reboot */
	unsigned boots;

	/* @layout is the first of @layouts until the calibration succeeds, and then the second. */
	_Atomic(const struct layout *) layout;
	struct layout *layouts;
	GPtrArray *all_layouts; /* other threads may still read those of an earlier kernel */
	struct calibration_task calibration_task;
	atomic_bool calibration_began, calibration_failed;
	GMutex calibration_lock;

	/* All vCPUs count hits together, since a task moves between them. */
	_Alignas(64) _Atomic uint64_t hits[FORMAT_MAX_EVENTS];
};

static inline struct vcpu_state *vcpu_state(struct sampler_vcpu *vcpu)
{
	return (struct vcpu_state *)vcpu;
}
