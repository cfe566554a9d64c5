/* The places in guest code that are probed. Any thread may look one up; the rest takes the lock. */
#pragma once

#include "host/probe/rules.h"
#include "host/probe/slots.h"
#include "symbols/linux/signature.h"

/* What a site is for besides events. */
enum site_duty {
	SITE_SEES_MODULES = 1 << 0,  /* a module is about to run */
	SITE_GUARDS = 1 << 1,	     /* it is one of the backend's @guards */
	SITE_SEES_SWITCHES = 1 << 2, /* a task has got the CPU */
	SITE_IN_GRAPH = 1 << 3,	     /* it is timed below the function of a graph */
};

enum site_kind {
	SITE_ENTRY,
	SITE_INSTRUCTION,
	SITE_RETURN, /* a backend has added it, in @see_returns */
};

struct site {
	enum site_kind kind;
	uint64_t gva;
	struct code *code;
	const struct function *function;
	struct signature *signature; /* if one of its events needs it */
	uint32_t events;
	uint32_t awaiting_events; /* those of them that need to see its returns */
	unsigned duties;
	atomic_bool placed;
	void *own;		 /* the backend's; NULL at first, and freed with g_free() */
	const char *unsupported; /* why it has not been probed throughout, or NULL */
};

/*
 * How a backend learns that a site is hit. It leaves out the operations for which it has nothing to
 * do. All but @is_ready and @await are called with the lock held.
 */
struct site_ops {
	/* Whether the kernel has come far enough to be probed. */
	bool (*is_ready)(void *context, struct guest_memory *memory);
	/* May move a new site from its function's address. Returns why it is refused, or NULL. */
	const char *(*locate)(void *context, struct site *site, struct guest_memory *memory);

	/* All sites are placed or removed together, between the first of these and the last. */
	void (*begin)(void *context);
	/* Sets @placed, or @unsupported. It is called again for a site that is placed. */
	void (*place)(void *context, struct site *site, struct guest_memory *memory);
	void (*remove)(void *context, struct site *site, struct guest_memory *memory);
	void (*end)(void *context, bool on);

	/* The returns of the function at @gva are to be seen. Returns why they cannot, or NULL. */
	const char *(*see_returns)(void *context, uint64_t gva, struct sampler_vcpu *vcpu);
	/* Adds @change to the number of calls that will return to @gva with that stack. */
	void (*await)(void *context, uint64_t gva, uint64_t sp_gva, int change);
	/* Whether the task on @vcpu is in a graph, and so needs the SITE_IN_GRAPH sites. */
	void (*open_gate)(void *context, struct sampler_vcpu *vcpu, bool open);

	/* Kernel functions whose calls the backend itself must see. */
	const char *const *guards;
	void (*guard)(void *context, struct sampler_vcpu *vcpu);
};

static inline const char *site_name(const struct site *site)
{
	return symtab_function_name(site->code->symtab, site->function);
}

/* The @locate of a backend that can stop at any instruction. */
const char *site_locate_anywhere(void *context, struct site *site, struct guest_memory *memory);

struct sites {
	struct rules *rules;
	struct signatures *signatures;
	const struct site_ops *ops; /* the backend sets these two */
	void *context;
	const struct filter *filter;
	bool times_calls, has_graph, has_ftrace;

	GMutex lock;	     /* guards all below, and the rules; @table can be read without it */
	GPtrArray *all;	     /* of struct site, with those that could not be placed */
	GHashTable *scanned; /* of struct code */
	bool *gates;	     /* each is written only by its vCPU's thread */
	_Atomic(struct site *) table[SITE_SLOTS];
};

struct sites *sites_new(struct rules *rules, const struct sampler_config *config);
void sites_free(struct sites *sites);

/* An entry or a return. */
struct site *sites_find(const struct sites *sites, uint64_t gva);
/* It may be at the same address as one of those. */
struct site *sites_find_instruction(const struct sites *sites, uint64_t gva);

/* Places them all, with those of code that is new, or removes them all. @vcpu has been entered. */
void sites_switch(struct sites *sites, struct sampler_vcpu *vcpu, bool on);
/* These call the operations of the same names. */
void sites_open_gate(struct sites *sites, struct sampler_vcpu *vcpu, bool open);
void sites_await(const struct sites *sites, uint64_t gva, uint64_t sp_gva, int change);

/* The rest is for a backend, and needs the lock while any vCPU runs. */
guint sites_room(const struct sites *sites); /* for more */

/* The site of this @kind and @code at @gva. It is added if there is none. */
struct site *sites_share(struct sites *sites, enum site_kind kind, struct code *code,
			 const struct function *function, uint64_t gva);
/* Unless it is unsupported, or its code is gone. */
void sites_place(struct sites *sites, struct site *site, struct guest_memory *memory);
/* Adds a site that is never placed, to say why @events do not see the returns of @site. */
struct site *sites_refuse(struct sites *sites, const struct site *site, uint32_t events,
			  const char *unsupported);
