/* What a class of event does with probes. The classes are in host/event/. */
#pragma once

#include "host/sample/sample.h"

struct rules;
struct site;

struct probe_event {
	const struct probe_ops *ops;
	unsigned number; /* in the run */
	const char *name;
	unsigned traits; /* enum event_trait */

	/* These are set before open(). */
	struct sampler *sampler;
	struct sites *sites;
	struct traces *traces;
	void *state; /* the class's own; zeroed, and freed after close() */
	GMutex lock; /* for the class to guard that with */
};

/* A call that was followed to its end. */
struct timed_call {
	const struct site *site;
	struct sampler_vcpu *vcpu; /* just after the return; NULL if none was seen */
	uint64_t ns, off_cpu_ns;
	uint32_t graph_depth;
	struct bytes kept; /* the fields that begin_call() gave */
};

/* The most that begin_call() can keep. */
#define TIMED_CALL_MAX_KEPT 512

/* Each may be left out. Those with a vCPU come on its thread, and it has been entered. */
struct probe_ops {
	const char *const *functions;	/* to probe, as for rules_add() */
	const char *const *tracepoints; /* for traces_add_rules() */
	/* Adds any other functions, and the tracepoints. Refuses what the kernel cannot have. */
	bool (*add_rules)(const struct probe_event *event, struct rules *rules, GError **error);
	bool needs_tasks;
	bool needs_signatures;
	size_t state_size, state_size_per_vcpu;

	void (*open)(struct probe_event *event);
	void (*close)(struct probe_event *event);

	/* Hits count from now on. Earlier ones may have been missed. */
	void (*start)(struct probe_event *event);
	/* Then, a moment later, the sites are in place. */
	void (*placed)(struct probe_event *event, struct sampler_vcpu *vcpu);

	void (*hit)(struct probe_event *event, struct sampler_vcpu *vcpu, const struct site *site);
	/* Some call has just returned; see sites_await(). It comes while hits do not count too. */
	void (*returned)(struct probe_event *event, struct sampler_vcpu *vcpu, bool counts);

	/*
	 * With the second, timing.h follows each call to its end. The first says whether to follow
	 * this one. The second adds the sample's fields and returns its weight, or 0 for no sample.
	 */
	bool (*begin_call)(struct probe_event *event, struct sampler_vcpu *vcpu,
			   const struct site *site, struct values *kept);
	uint64_t (*end_call)(struct probe_event *event, const struct timed_call *call,
			     struct values *fields);

	/* A phase or the run ends, so a wait that is under way counts up to now. */
	void (*cut)(struct probe_event *event);
	/* What came before is dropped, so a wait that is under way counts from now. */
	void (*reset)(struct probe_event *event);

	/* The fields that a filter may name. The set @names owns its strings. */
	const char *const *fields;
	void (*list_fields)(const struct probe_event *event, GHashTable *names);
	/* Adds what a reader of the profile should know. */
	void (*describe)(const struct probe_event *event, GPtrArray *notes);
};

/* Emits @sample as one hit, with the stack of @vcpu. */
static inline void probe_event_emit(const struct probe_event *event, struct sampler_vcpu *vcpu,
				    struct sample *sample, struct capture what)
{
	sample_emit(sample, vcpu, &what, 1U << event->number, 1);
}

/* The same for a hit that has no fields. */
static inline void probe_event_count(const struct probe_event *event, struct sampler_vcpu *vcpu,
				     struct capture what)
{
	struct sample sample;

	sample_init(&sample, SAMPLE_KERNEL);
	probe_event_emit(event, vcpu, &sample, what);
}
