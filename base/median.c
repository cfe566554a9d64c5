#include "base/median.h"

#include <stdlib.h>

#include "base/sorted.h"

static int compare(const void *a, const void *b)
{
	return COMPARE(*(const double *)a, *(const double *)b);
}

void median_sort(double *values, size_t count)
{
	if (count)
		qsort(values, count, sizeof(*values), compare);
}

double median_of_sorted(const double *sorted, size_t count)
{
	return count ? (sorted[(count - 1) / 2] + sorted[count / 2]) / 2 : 0;
}

double median_of(const double *values, size_t count)
{
	g_autofree double *sorted = g_memdup2(values, count * sizeof(*values));

	median_sort(sorted, count);
	return median_of_sorted(sorted, count);
}
