/*
 * Calls that are under way, from a probed entry to the return. A call belongs to its task, and ends
 * when that comes to the return address with the stack as it was. So a tail call ends with its
 * caller, and an interrupt's calls nest in those that it interrupted.
 */
#pragma once

#include "host/probe/sites.h"
#include "host/profile/filter.h"

struct timing;

/* When a hit began, and how long hits had held its vCPU until then, by the guest's clock. */
struct hit_time {
	uint64_t now_ns;
	uint64_t held_ns;
};

/* NULL if no event of @plan needs a return. */
struct timing *timing_new(const struct event_plan *plan, struct sampler *sampler,
			  const struct filter *filter);
void timing_free(struct timing *timing);
void timing_set_ops(struct timing *timing, const struct site_ops *ops, void *context);

/* To switch it off counts the calls that are under way as unfinished. */
void timing_switch(struct timing *timing, bool on);

/* A new phase has its own slowest calls. */
void timing_forget_slowest(struct timing *timing);

/* These take a vCPU that sampler_enter() has entered, and say whether its task is in a graph. */

bool timing_enter(struct timing *timing, unsigned vcpu, const struct site *site,
		  const struct regs *regs, struct hit_time time);

/* @regs are those just after a return, which need not be that of a probed call. */
bool timing_return(struct timing *timing, unsigned vcpu, const struct regs *regs,
		   struct hit_time time);
