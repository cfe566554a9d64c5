/* The timer and probes under our own QEMU: a thread for each vCPU serves the plugin's holds. */
#pragma once

#include "host/target/target.h"
#include "host/target/tcg_holds.h"

struct tcg_triggers;

/*
 * Once QEMU runs: waits until the plugin holds the first vCPU before its first instruction. False
 * if @end_fd is readable first, or if we cannot read this QEMU's registers.
 */
bool tcg_triggers_can_work(const struct tcg_shared *shared, int end_fd);

struct tcg_triggers *tcg_triggers_new(const struct target_config *config,
				      struct tcg_shared *shared);
void tcg_triggers_start(struct tcg_triggers *triggers);
void tcg_triggers_set_mode(struct tcg_triggers *triggers, enum target_mode mode);

/* Once QEMU has ended. */
void tcg_triggers_free(struct tcg_triggers *triggers);

/* The plugin holds no vCPU from here on. For a guest that is not going to be started. */
void tcg_triggers_let_go(struct tcg_shared *shared, unsigned vcpus);
