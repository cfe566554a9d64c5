/* The median of no values is 0. */
#pragma once

#include <stddef.h>

double median_of(const double *values, size_t count);

/* The two steps of that. */
void median_sort(double *values, size_t count);
double median_of_sorted(const double *sorted, size_t count);
