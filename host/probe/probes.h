/*
 * Exact events in kernel code. A backend says that a vCPU has hit a site, and the hit goes to the
 * class of each event that the site stands for.
 */
#pragma once

#include "host/probe/timing.h"
#include "host/profile/facts.h"

struct probes;

/* @rules must outlive the result. */
struct probes *probes_new(struct rules *rules, struct sampler *sampler);
void probes_free(struct probes *probes);
struct sites *probes_sites(const struct probes *probes);

/* Takes a MESSAGE_TRACEPOINT. The last fails if the filter names a field that cannot come. */
bool probes_add_format(struct probes *probes, struct bytes message, GError **error);

/* Hits count, or stop counting, at once. The sites follow when probes_settle() has the chance. */
void probes_want(struct probes *probes, bool wanted);
bool probes_are_settled(const struct probes *probes);
void probes_settle(struct probes *probes, struct sampler_vcpu *vcpu);

/* These call the operations of the same names, for each event. */
void probes_cut(struct probes *probes);
void probes_reset(struct probes *probes);

/* Whether calls are followed to their returns. Only then is the @time of a hit used. */
bool probes_see_returns(const struct probes *probes);

/* @vcpu is at @site. At a SITE_INSTRUCTION, its registers may be from earlier in the block. */
void probes_hit(struct probes *probes, struct sampler_vcpu *vcpu, const struct site *site,
		struct hit_time time);

/* @vcpu has just left a function, which may be a probed one. */
void probes_return(struct probes *probes, struct sampler_vcpu *vcpu, struct hit_time time);

/* What the guest has waited for hits. Each vCPU's is added by its own thread. */
void probes_add_cost(struct probes *probes, unsigned vcpu, uint64_t ns);

/* Once no vCPU runs: adds to @facts and @notes what was probed. Fails if a rule found nothing. */
bool probes_describe(const struct probes *probes, struct run_facts *facts, GPtrArray *notes,
		     GError **error);
