/*
 * Probes on the own VMM. The NOP that ftrace keeps at a function's entry becomes a write to a port.
 * Each is one instruction of five bytes, so no vCPU and no sleeping task is ever in the middle of
 * it.
 */
#pragma once

#include "host/profile/format.h"
#include "symbols/guest.h"
#include "vmm/ram.h"

/* The addresses of ftrace's sites, from its own records: any other NOP may be a static key's. */
GHashTable *patch_list_sites(struct guest *guest, uint64_t pages_start_gva);

/* The site of the function at @gva, or 0. */
uint64_t patch_site_of(GHashTable *sites, uint64_t gva);

enum patch_state {
	PATCH_NO_TEXT, /* freed since, or a module's that is still being loaded */
	PATCH_OURS,
	PATCH_CALL, /* the guest's own tracing is on */
	PATCH_OTHER,
};

enum patch_state patch_state(struct guest *guest, uint64_t site_gva);

/*
 * Each changes the bytes only if they are the other's. No vCPU may be in the guest. The first
 * returns the NOP that it found, or NULL.
 */
const uint8_t *patch_apply(struct guest *guest, const struct ram *ram, uint64_t site_gva);
bool patch_revert(struct guest *guest, const struct ram *ram, uint64_t site_gva,
		  const uint8_t *nop);
