/* Instruction counts on QEMU: names the plugin's counters. Its user has the ledger's lock. */
#pragma once

#include "host/target/tcg/ledger.h"

struct qemu_count;

struct qemu_count *qemu_count_new(const struct target_config *config, struct tcg_shared *shared,
				  struct ledger *ledger);
void qemu_count_free(struct qemu_count *count);

/* The vCPU is held before new code. */
void qemu_count_locate(struct qemu_count *count, const struct regs *regs);

/* It is held anywhere: copies the kernel's functions that have run into the recording. */
void qemu_count_keep_code(struct qemu_count *count, const struct regs *regs);

/* Gives the ledger what has run since the last call, or drops it if nothing is being sampled. */
void qemu_count_report(struct qemu_count *count);
