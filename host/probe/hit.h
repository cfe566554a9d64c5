/* The hit of a tracepoint as a sample, taken now or held until it is known how long a wait was. */
#pragma once

#include "host/profile/filter.h"
#include "host/sample/sampler.h"

/* A vCPU that is stopped at perf_tp_event(), and has the fields of the record. */
struct hit {
	struct sampler *sampler;
	unsigned index;
	struct sampler_vcpu *vcpu;
	const struct regs *regs;
	const char *tracepoint;
	const struct filter *filter; /* or NULL */
};

/* The stack ends in the function that has the tracepoint. */
void hit_take(const struct hit *hit, struct trigger trigger);

/* Zeros if the hit has no such field. Stale once the vCPU's fields change. */
struct value hit_field(const struct hit *hit, const char *name);

struct held_hit {
	struct sample_record record;
	bool confirmed;	     /* the wait has surely begun */
	bool may_have_ended; /* unseen, on a CPU that was going offline or coming online */
	unsigned depth;
	struct frame frames[]; /* and then the fields */
};

/* With @fields in place of its own. NULL if the filter drops those. g_free() it. */
struct held_hit *hit_hold(const struct hit *hit, const struct values *fields);

/*
 * Makes a sample of @held, which weighs the time since then, and holds it anew from now on. @vcpu
 * may be the spare one.
 */
void hit_release(struct sampler *sampler, unsigned vcpu, struct held_hit *held, unsigned event);
