/*
 * Exact events in kernel code. A target says that a vCPU has hit a site, with its registers, and
 * the hit becomes a sample of each event that the site stands for.
 */
#pragma once

#include "base/info.h"
#include "host/probe/timing.h"
#include "host/profile/filter.h"

struct probes;

/* Takes @rules and @filter over. The second may be NULL. */
struct probes *probes_new(struct rules *rules, const struct event_plan *plan,
			  struct sampler *sampler, struct filter *filter);
void probes_free(struct probes *probes);
void probes_set_ops(struct probes *probes, const struct site_ops *ops, void *context);

/* A bit for each event of @plan that is off-CPU time. */
uint32_t probes_off_cpu_events(const struct event_plan *plan);

/* Takes a MESSAGE_TRACEPOINT. The last fails if the filter names a field that cannot come. */
bool probes_add_format(struct probes *probes, struct bytes message, GError **error);

/* Hits count, or stop counting, at once. The sites follow when probes_settle() has the chance. */
void probes_want(struct probes *probes, bool wanted);
bool probes_are_settled(const struct probes *probes);
void probes_settle(struct probes *probes, unsigned vcpu, const struct regs *regs);

/* Counts each wait that is under way up to now. The rest of it will be another. */
void probes_cut_waits(struct probes *probes);

/* What came before is dropped, so a wait that is under way counts from now. */
void probes_reset(struct probes *probes);

/* The entry or exit at @gva, or NULL. The target has to carry an exit out. */
struct site *probes_find(const struct probes *probes, uint64_t gva);
struct site *probes_find_instruction(const struct probes *probes, uint64_t gva);

/* Whether calls are followed to their returns. Each hit then needs its time set first. */
bool probes_see_returns(const struct probes *probes);
void probes_set_time(struct probes *probes, unsigned vcpu, struct hit_time time);

/* The vCPU is stopped at @site. At a SITE_INSTRUCTION, @regs may be from earlier in its block. */
void probes_hit(struct probes *probes, unsigned vcpu, struct site *site, const struct regs *regs);

/* The vCPU has just left a function by @exit, and @regs are those after that. */
void probes_leave(struct probes *probes, unsigned vcpu, struct site *exit, const struct regs *regs);

/* The vCPU has just returned from a call, which may be a probed one. */
void probes_return(struct probes *probes, unsigned vcpu, const struct regs *regs);

/* What the guest has waited for hits. Each vCPU's is added by its own thread. */
void probes_add_cost(struct probes *probes, unsigned vcpu, uint64_t ns);

/* Once no vCPU runs: adds to @info and @notes what was probed. Fails if a rule found nothing. */
bool probes_describe(const struct probes *probes, json_object *info, GPtrArray *notes,
		     GError **error);
