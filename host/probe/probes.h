/*
 * Exact events at function entry. A target says that a vCPU has hit a site, with its registers, and
 * the hit becomes a sample of each event that the site stands for.
 */
#pragma once

#include "host/probe/sites.h"
#include "host/profile/info.h"

struct probes;

/* Takes @rules over. */
struct probes *probes_new(struct rules *rules, const struct event_plan *plan,
			  struct sampler *sampler);
void probes_free(struct probes *probes);
void probes_set_backend(struct probes *probes, const struct site_backend *backend);

/* Hits count, or stop counting, at once. The sites follow when probes_settle() has the chance. */
void probes_want(struct probes *probes, bool wanted);
bool probes_are_settled(const struct probes *probes);
void probes_settle(struct probes *probes, unsigned vcpu, const struct regs *regs);

/* What came before is dropped, so a wait that is under way counts from now. */
void probes_reset(struct probes *probes);

bool probes_has_site(const struct probes *probes, uint64_t gva);

/* The vCPU is stopped at a site. */
void probes_hit(struct probes *probes, unsigned vcpu, const struct regs *regs);

/* What the guest has waited for hits. Each vCPU's is added by its own thread. */
void probes_add_cost(struct probes *probes, unsigned vcpu, uint64_t ns);

/* Once no vCPU runs: adds to @info and @notes what was probed. Fails if a rule found nothing. */
bool probes_describe(const struct probes *probes, json_object *info, GPtrArray *notes,
		     GError **error);
