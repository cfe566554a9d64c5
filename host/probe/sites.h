/* The places in guest code that are probed. Any thread may look one up; the rest takes the lock. */
#pragma once

#include "host/probe/rules.h"
#include "host/record/sampler.h"
#include "symbols/signature.h"
#include "vmm/ram.h"

/* What a site is for besides events. */
enum site_duty {
	SITE_SEES_MODULES = 1 << 0, /* a module is about to run */
	SITE_SEES_READS = 1 << 1,   /* ftrace or kprobes is about to check some code */
};

struct site {
	uint64_t gva;
	struct code *code;
	const struct function *function;
	struct signature *signature; /* or NULL */
	uint32_t events;
	unsigned duties;
	bool placed;
	const uint8_t *nop;   /* what the last patch replaced, or NULL */
	const char *obstacle; /* why it has not been probed throughout, or NULL */
};

/* How a target learns that a site is hit. */
struct site_backend {
	const struct ram *ram; /* if it has the text patched, between these two: */
	void (*pause)(void *context);
	void (*resume)(void *context);
	void (*watch)(void *context, uint64_t gva); /* otherwise */
	void (*switch_on)(void *context, bool on);
	void *context;
};

struct sites;

struct sites *sites_new(struct rules *rules, const struct event_plan *plan,
			const struct kernel *kernel);
void sites_free(struct sites *sites);
void sites_set_backend(struct sites *sites, const struct site_backend *backend);

const struct site *sites_find(const struct sites *sites, uint64_t gva);

/* These take a vCPU that sampler_enter() has entered. */

/* Whether the kernel has set up its own sites, and so has stopped checking them. */
bool sites_can_place(const struct sites *sites, struct sampler_vcpu *vcpu);
void sites_place(struct sites *sites, struct sampler_vcpu *vcpu);
void sites_remove(struct sites *sites, struct sampler_vcpu *vcpu);

/* Gives the site at @gva, if there is one, back to the guest for good. */
void sites_surrender(struct sites *sites, struct sampler_vcpu *vcpu, uint64_t gva);

/* Of struct site, with those that could not be placed. Only once no vCPU runs. */
const GPtrArray *sites_all(const struct sites *sites);

/* Whether there is no room for another. */
bool sites_are_full(const struct sites *sites);
