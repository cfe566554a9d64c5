/*
 * Attribution: turns the plugin's counts into samples. The plugin counts every event exactly, in a
 * function counter for each function, task, context and vCPU. When an event counter overflows, it
 * stops the vCPU and we take a stack. At a flush, each function counter is divided among the stacks
 * that were taken in it. So self cost is exact, and only the callers are sampled.
 *
 * A function counter that has had no overflow borrows a stack with the same function and context,
 * from a task of the same name. If none of those has had an overflow either, it uses their fallback
 * stack, which was taken at a random point of the count.
 *
 * The caller keeps all calls, and the sampler, under one lock.
 */
#pragma once

#include "host/guest/target.h"
#include "host/helpers/plugin/shared.h"

struct attribution;

/* Sets up the plugin's event counters for the events of @config. */
struct attribution *attribution_new(const struct target_config *config, struct tcg_shared *shared);
void attribution_free(struct attribution *attribution);

/* Serves a stop for new code, a new task, an overflow, a fallback stack or a restart. */
void attribution_serve(struct attribution *attribution, unsigned vcpu, struct tcg_stop *stop);

/* Makes samples of what has been counted since the last flush. The guest may be running. */
void attribution_flush(struct attribution *attribution);
