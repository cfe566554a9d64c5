/*
 * From the model's counts to samples. The plugin counts exactly, in a cell for each function, and
 * holds a vCPU now and then for its stack. Each cell's count is shared out among the stacks that
 * were taken in it, so that a function's self cost is exact, and only its callers are sampled.
 *
 * A function that has had no overflow is shown by a witness: a stack that was taken when its count
 * first moved, or when that had grown sixteenfold again.
 *
 * Its user keeps all calls, and the sampler, under one lock.
 */
#pragma once

#include "host/guest/target.h"
#include "host/target/tcg/shared.h"

struct ledger;

/* Sets up the plugin's meters for the events of @config. */
struct ledger *ledger_new(const struct target_config *config, struct tcg_shared *shared);
void ledger_free(struct ledger *ledger);

/* Serves TCG_HOLD_UNNAMED, TCG_HOLD_OVERFLOW and TCG_HOLD_WITNESS. */
void ledger_serve(struct ledger *ledger, unsigned vcpu, struct tcg_hold *hold);

/* Whether a flush is due. That depends on the guest alone, so that it repeats. */
bool ledger_is_full(const struct ledger *ledger);

/* Makes samples of what has been counted since the last flush. */
void ledger_flush(struct ledger *ledger);

/* For counts of single instructions, in place of the cells': give each, and then flush. */
void ledger_give(struct ledger *ledger, const struct sample_place *place, uint64_t count);
