/*
 * Probes on the own VMM. The NOP that ftrace keeps at a function's entry becomes a write to a port.
 * Each is one instruction of five bytes, so no vCPU and no sleeping task is ever in the middle of
 * it. The same goes for an exit, which the VMM then carries out. Other instructions get
 * breakpoints.
 */
#pragma once

#include "host/target/kvm/breakpoints.h"

/* The context of patch_ops. */
struct patcher {
	struct vm *vm;
	uint64_t system_state; /* link addresses, or 0 */
	uint64_t ftrace_pages;
	GHashTable *ftrace_sites; /* only while sites are being placed */
	bool unguarded;		  /* ftrace could come upon a patch unseen */
	struct breakpoints breakpoints;
};

struct patcher patcher_make(struct vm *vm, const struct kernel *kernel);

extern const struct site_ops patch_ops;
