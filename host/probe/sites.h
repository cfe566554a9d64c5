/* The places in guest code that are probed. Any thread may look one up; the rest takes the lock. */
#pragma once

#include "host/probe/inside.h"
#include "host/probe/rules.h"
#include "host/profile/filter.h"
#include "host/sample/sampler.h"
#include "symbols/linux/signature.h"

/* What a site is for besides events. */
enum site_duty {
	SITE_SEES_MODULES = 1 << 0,  /* a module is about to run */
	SITE_GUARDS = 1 << 1,	     /* the mechanism has asked for it */
	SITE_SEES_SWITCHES = 1 << 2, /* a task has got the CPU */
	SITE_IN_GRAPH = 1 << 3,	     /* it is timed below the function of a graph */
};

enum site_kind {
	SITE_ENTRY,
	SITE_INSTRUCTION,
	SITE_EXIT, /* only for a mechanism without @await */
};

struct site {
	enum site_kind kind;
	uint64_t gva;
	struct code *code;
	const struct function *function;
	struct signature *signature; /* if one of its events has fields */
	struct exit exit;
	uint32_t events;
	uint32_t spin_events; /* those of them for which a call is a wait */
	unsigned duties;
	atomic_bool placed;
	bool has_exits;		 /* those of a graph's function are looked for at its first call */
	const void *saved;	 /* the mechanism's own; NULL at first */
	const char *unsupported; /* why it has not been probed throughout, or NULL */
};

struct sites;

/* How a target learns that a site is hit. All but the first are called with the lock held. */
struct site_ops {
	/* Whether the kernel has come far enough to be probed. May be NULL. */
	bool (*is_ready)(void *context, struct guest_memory *memory);
	/* May move a new site from its function's address. Returns its obstacle, or NULL. */
	const char *(*locate)(void *context, struct site *site, struct guest_memory *memory);

	/* The sites change together, between the first and the last. @begin may be NULL. */
	void (*begin)(void *context);
	/* Sets @placed, or @unsupported. It is called again for a site that is placed. */
	void (*place)(void *context, struct site *site, struct guest_memory *memory);
	/* NULL if it is enough that @end switches them all off. */
	void (*remove)(void *context, struct site *site, struct guest_memory *memory);
	void (*end)(void *context, bool on);

	/*
	 * Adds @change to the calls that will return to @gva with that stack. NULL if the mechanism
	 * needs sites at the exits of functions instead. This comes without the lock.
	 */
	void (*await)(void *context, uint64_t gva, uint64_t sp_gva, int change);
	/*
	 * Whether @vcpu stops at sites that are only SITE_IN_GRAPH. If the mechanism has no such
	 * gate, a site that is hit outside all graphs is removed until the next one begins.
	 */
	void (*open_gate)(void *context, unsigned vcpu, bool open);

	/* Kernel functions whose calls the mechanism itself must see. Both may be NULL. */
	const char *const *guards;
	void (*guard)(void *context, struct sites *sites, struct guest_memory *memory,
		      const struct regs *regs);
};

/* The @locate of a mechanism that can stop at any instruction. */
const char *site_locate_anywhere(void *context, struct site *site, struct guest_memory *memory);

/* @filter may be NULL. */
struct sites *sites_new(struct rules *rules, const struct event_plan *plan,
			const struct sampler *sampler, const struct filter *filter);
void sites_free(struct sites *sites);
void sites_set_ops(struct sites *sites, const struct site_ops *ops, void *context);

/* An entry or an exit. */
struct site *sites_find(const struct sites *sites, uint64_t gva);
/* It may be at the same address as one of those. */
struct site *sites_find_instruction(const struct sites *sites, uint64_t gva);

/* These take a vCPU that sampler_enter() has entered. */

bool sites_can_place(const struct sites *sites, struct sampler_vcpu *vcpu);
/* Places them all, with those of code that is new, or removes them all. */
void sites_switch(struct sites *sites, struct sampler_vcpu *vcpu, bool on);
void sites_guard(struct sites *sites, struct sampler_vcpu *vcpu, const struct regs *regs);
/* Says whether the task on that vCPU is inside a graph. */
void sites_open_gate(struct sites *sites, struct sampler_vcpu *vcpu, unsigned index, bool open);
/* At a hit of @site in a run with a graph: adds the sites that the call needs, or takes it out. */
void sites_tend(struct sites *sites, struct sampler_vcpu *vcpu, struct site *site);
/* The call that leaves by @jump is to be followed to the returns of the function at @gva. */
void sites_follow(struct sites *sites, struct sampler_vcpu *vcpu, const struct site *jump,
		  uint64_t gva);

/* Of struct site, with those that could not be placed. Only for an op, or once no vCPU runs. */
const GPtrArray *sites_all(const struct sites *sites);

/* Whether there is no room for another. */
bool sites_are_full(const struct sites *sites);
