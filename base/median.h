/* Medians. That of no values is 0. */
#pragma once

#include <stddef.h>

double median_of(const double *values, size_t count);

/* median_of() in two steps, for a caller that wants the sorted values too. */
void median_sort(double *values, size_t count);
double median_of_sorted(const double *sorted, size_t count);
