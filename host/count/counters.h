/* Perf events that count, and never sample, on the threads of the vCPUs. */
#pragma once

#include "host/count/counts.h"
#include "host/guest/target.h"

struct counters;

/* The arguments must outlive it. @no_counters is why the guest lacks them, or NULL. */
struct counters *counters_new(struct counts *counts, const struct target_vcpus *vcpus,
			      const char *no_counters);
void counters_free(struct counters *counters);

/* Adds a row. If it cannot be counted, that is an error if it is @required, else in the row. */
bool counters_add(struct counters *counters, const char *name, bool required, GError **error);
bool counters_add_topdown(struct counters *counters, GError **error);

/* After the last row: on a hybrid CPU, sees that the vCPUs stay where all rows can be counted. */
bool counters_pin(const struct counters *counters, bool may_pin, GError **error);

void counters_enable(const struct counters *counters, bool enable);

/* Adds to the rows what has been counted since the last call. */
void counters_collect(struct counters *counters);
