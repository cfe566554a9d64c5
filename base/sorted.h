/* Comparisons for sorts, and a binary search for a key that may lie between the elements. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <glib.h>

/* Negative, zero or positive, as a comparison function returns. Each is evaluated twice. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* For an array of strings. */
static inline int sorted_compare_strings(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

/* How many elements start at or before @key, as @starts_by tells of each. They come first. */
static inline size_t sorted_count(const GArray *array, uint64_t key,
				  bool (*starts_by)(const GArray *array, size_t index,
						    uint64_t key))
{
	size_t low = 0, high = array->len;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (starts_by(array, middle, key))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}
