/* Probes on the emulator. The plugin stops a vCPU at each site, so no guest code is patched. */
#pragma once

#include "host/guest/dispatch.h"
#include "host/helpers/plugin/shared.h"

/* Before QEMU starts: has the plugin watch the sites of @probes. */
void plugin_sites_init(struct probes *probes, struct tcg_shared *shared);

/*
 * Serves TCG_STOP_AT_SITE and TCG_STOP_RETURN. @waited_ns is how much of the guest's time this vCPU
 * has spent in such stops so far, which latencies leave out.
 */
void plugin_sites_serve(const struct dispatch *dispatch, unsigned vcpu, const struct tcg_stop *stop,
			uint64_t waited_ns);
