/*
 * Waits from one tracepoint to another. A wait keeps the sample of its start until its end gives
 * the weight. The state of such an event starts with a struct waits, and its lock guards that.
 */
#pragma once

#include "host/event/classes.h"
#include "host/probe/traces.h"

struct waits {
	GHashTable *table; /* of struct wait, by a key of the class's choice */
	unsigned doubts;   /* the class adds to it when hits may have been dropped */
};

struct wait {
	struct packed_sample *sample;
	struct guest_time start;
	bool confirmed;	 /* it has surely begun */
	unsigned doubts; /* as of its start */
};

/* These are operations. */
void waits_open(struct probe_event *event);
void waits_close(struct probe_event *event);
void waits_start(struct probe_event *event);
void waits_cut(struct probe_event *event);
void waits_reset(struct probe_event *event);

/* The rest need the lock. @sample has been captured. NULL if there is no room. */
struct wait *waits_begin(struct probe_event *event, struct sampler_vcpu *vcpu, uint64_t key,
			 struct sample *sample);
struct wait *waits_find(const struct probe_event *event, uint64_t key);
void waits_drop(struct probe_event *event, uint64_t key);

/* Whether its end may have come unseen, on a CPU that was going offline or coming online. */
bool wait_may_have_ended(const struct probe_event *event, const struct wait *wait);

/* Emits the time since its start, which then moves to now. */
void wait_emit(const struct probe_event *event, struct sampler_vcpu *vcpu, struct wait *wait);
