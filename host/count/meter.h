/* What only the host sees of a guest: its vCPUs' running time and steal, and KVM's exits. */
#pragma once

#include "host/count/counts.h"
#include "host/guest/target.h"

struct meter;

/*
 * Adds its rows. @missing_exits says why KVM's exits cannot be counted, or is NULL; with @explain
 * they then get a row that says so. If @clock is simulated, all times are by that.
 */
struct meter *meter_new(struct counts *counts, const struct target_vcpus *vcpus,
			const struct guest_clock *clock, const char *missing_exits, bool explain);
void meter_free(struct meter *meter);

/* Whether times go by the guest's clock. Then perf's clocks would measure the emulator. */
bool meter_is_simulated(const struct meter *meter);
/* Adds a row that has vcpu-time by another name. */
void meter_add_clock(struct meter *meter, const char *name);

/* Each takes what has passed since the last call, and adds it to the rows if @wanted. */
void meter_collect_times(struct meter *meter, bool wanted);
void meter_collect_exits(struct meter *meter, bool wanted);
