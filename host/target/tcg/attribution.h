/*
 * From the plugin's counts to samples. The plugin counts exactly, in a cell for each function,
 * task, context and vCPU, and holds a vCPU now and then for its stack. Each cell's count is shared
 * out among the stacks that were taken in it. So self cost is exact, and only callers are sampled.
 *
 * A cell that has had no overflow borrows a stack of its function and context, from a task of the
 * same name. If none of those had an overflow either, that is a witness: a stack that was taken
 * at a random point of the cell's count.
 *
 * Its user keeps all calls, and the sampler, under one lock.
 */
#pragma once

#include "host/guest/target.h"
#include "host/helpers/plugin/shared.h"

struct attribution;

/* Sets up the plugin's meters for the events of @config. */
struct attribution *attribution_new(const struct target_config *config, struct tcg_shared *shared);
void attribution_free(struct attribution *attribution);

/* Serves the holds from TCG_STOP_NEW_CODE to TCG_STOP_RESTART. */
void attribution_serve(struct attribution *attribution, unsigned vcpu, struct tcg_stop *stop);

/* Makes samples of what has been counted since the last flush. The guest may be running. */
void attribution_flush(struct attribution *attribution);
