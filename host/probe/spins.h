/*
 * The kernel has tracepoints only for those waiters for a spinlock that join its queue, which the
 * first one does not. So each call of the lock's slow path is made into a pair of such hits.
 */
#pragma once

#include "host/probe/sites.h"
#include "host/probe/traces.h"

struct spins;

struct spins *spins_new(struct sampler *sampler, struct traces *traces);
void spins_free(struct spins *spins);
void spins_set_ops(struct spins *spins, const struct site_ops *ops, void *context);

/* These take a vCPU that sampler_enter() has entered. */

void spins_enter(struct spins *spins, unsigned vcpu, unsigned event, const struct regs *regs);

/* @regs are those just after any return. The wait is no sample unless it is @wanted. */
void spins_return(struct spins *spins, unsigned vcpu, const struct regs *regs, bool wanted);
