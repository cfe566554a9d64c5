/*
 * Calls that are under way, from a probed entry to the return. A call belongs to its task, and ends
 * when that comes to the return address with the stack as it was. So a tail call ends with its
 * caller, and an interrupt's calls nest in those that it interrupted.
 */
#pragma once

#include "host/probe/sites.h"

struct timing;

struct hit_time {
	struct guest_time start;
	uint64_t stopped_ns; /* how much of the guest's time earlier hits have cost the vCPU */
};

/* NULL if no event has an end_call(). */
struct timing *timing_new(struct rules *rules, struct sampler *sampler, const struct sites *sites);
void timing_free(struct timing *timing);

/* To switch it off counts the calls that are under way as unfinished. */
void timing_switch(struct timing *timing, bool on);

/* The same once the backend is gone, as after a crash. The calls end at the last hit. */
void timing_finish(struct timing *timing);

/* These say whether the task on @vcpu is in a graph. The return need not be a probed call's. */
bool timing_enter(struct timing *timing, struct sampler_vcpu *vcpu, const struct site *site,
		  struct hit_time time);
bool timing_return(struct timing *timing, struct sampler_vcpu *vcpu, struct hit_time time);
