/*
 * Probes on the own VMM. The NOP that ftrace keeps at a function's entry becomes a write to a port.
 * Each is one instruction of five bytes, so no vCPU and no sleeping task is ever in the middle of
 * it. The same goes for a return site; see returns.h. Other instructions get breakpoints.
 */
#pragma once

#include "host/target/kvm/breakpoints.h"
#include "host/target/kvm/return_sites.h"

/* The context of patch_ops. The lock of @sites guards what changes. */
struct patcher {
	struct vm *vm;
	struct sites *sites;
	uint64_t system_state; /* link addresses, or 0 */
	uint64_t ftrace_pages;
	GHashTable *ftrace_sites; /* only while sites are being placed */
	bool unguarded;		  /* ftrace could come upon a patch unseen */
	bool on;
	struct breakpoints breakpoints;

	/* For returns.c. */
	uint32_t awaiting_events, graph_events;
	unsigned open_gates;
	struct return_sites return_sites;
	GHashTable *searched; /* the entries in a graph whose return sites have been looked for */
	GHashTable *followed; /* the addresses to which calls have jumped */
	GHashTable *disarmed; /* of struct site: removed until a gate opens */
};

/* It then places @sites. */
struct patcher *patcher_new(struct vm *vm, struct sites *sites);
void patcher_free(struct patcher *patcher);

extern const struct site_ops patch_ops;
