/* A sample that is taken now, and gets its weight later. */
#pragma once

#include "host/sample/sampler.h"

struct capture;

/*
 * Its innermost frame is at @gva, which has the callers that @regs have. It takes over the vCPU's
 * fields. g_free() it.
 */
struct capture *capture_take(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
			     uint64_t gva);
uint64_t capture_time_ns(const struct capture *capture);

struct capture_owner {
	unsigned vcpu;
	const struct task *task; /* or NULL */
	enum task_context context;
	bool irqs_off;
};

/* What is known of a sample for certain, whatever the stack that it is given. */
struct capture_share {
	struct capture_owner owner;
	struct frame leaf;
	uint64_t time_ns;
	struct trigger trigger;
	uint64_t instructions;
};

/* The innermost frame of @capture if that is in the function of @place, or else that of @place. */
struct frame capture_leaf(const struct capture *capture, const struct sample_place *place);

/* Makes a sample. Without @capture it has no callers. It reads nothing of the guest. */
void capture_give(struct sampler *sampler, const struct capture *capture, enum sample_state state,
		  const struct capture_share *share);
