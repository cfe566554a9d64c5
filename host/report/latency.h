/* Durations: a row, a histogram and the slowest calls for each function. */
#pragma once

#include "host/profile/durations.h"

/* @limit is of rows; 0 for all. */
void latency_table(GString *out, const struct durations *durations, unsigned limit);
void latency_details(GString *out, const struct durations *durations, unsigned limit);
void latency_json(json_object *list, const struct durations *durations);
