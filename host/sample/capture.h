/* A sample that is taken now, and gets its weight later. */
#pragma once

#include "host/sample/sampler.h"

struct capture;

/*
 * Its innermost frame is at @gva, which lies in the function that @regs are in. It takes over the
 * vCPU's fields. g_free() it.
 */
struct capture *capture_take(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
			     uint64_t gva);
uint64_t capture_time_ns(const struct capture *capture);

/* Each makes a sample of it. The second is of this moment, and has another innermost frame. */
void capture_give(struct sampler *sampler, const struct capture *capture, uint64_t time_ns,
		  struct trigger trigger);
void capture_give_at(struct sampler *sampler, const struct capture *capture,
		     const struct frame *leaf, struct trigger trigger);
