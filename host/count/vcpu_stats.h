/* What only the host sees of a guest: its vCPUs' running time and steal, and KVM's exits. */
#pragma once

#include "host/count/counts.h"
#include "host/guest/target.h"

struct vcpu_stats;

/*
 * Adds its rows. @missing_exits says why KVM's exits cannot be counted, or is NULL; with @explain
 * they then get a row that says so. If @clock is simulated, all times are by that.
 */
struct vcpu_stats *vcpu_stats_new(struct counts *counts, const struct target_vcpus *vcpus,
				  const struct guest_clock *clock, const char *missing_exits,
				  bool explain);
void vcpu_stats_free(struct vcpu_stats *stats);

/* Adds a row that has vcpu-time by another name. */
void vcpu_stats_add_clock(struct vcpu_stats *stats, const char *name);

/* Each takes what has passed since the last call, and adds it to the rows if @wanted. */
void vcpu_stats_collect_times(struct vcpu_stats *stats, bool wanted);
void vcpu_stats_collect_exits(struct vcpu_stats *stats, bool wanted);
