/*
 * Instruction counts on QEMU: a thread that names the plugin's counters and makes samples of them.
 */
#pragma once

#include "host/target/target.h"
#include "host/target/tcg_counts.h"

struct qemu_count;

/* @hold_fd is connected to the plugin, and stays the caller's. */
struct qemu_count *qemu_count_start(const struct target_config *config, const struct ram *ram,
				    struct tcg_counts *counts, int hold_fd);

/* The edge is exact if the guest asked for it, as it is then held in its call. */
void qemu_count_switch(struct qemu_count *count, bool on);

/* Makes samples of what has run since the last ones. */
void qemu_count_flush(struct qemu_count *count);

/* Lets go of the vCPU for good, and frees @count. */
void qemu_count_stop(struct qemu_count *count);
