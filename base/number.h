/* The numbers that a user writes, in options and in files. Each is read whole, or refused. */
#pragma once

#include "base/bytes.h"

/* A table of these ends with a NULL @name. An empty @name lets a number go without a unit. */
struct number_unit {
	const char *name;
	double factor;
};

/*
 * Such as "2", ".5s" or "1e3 us": decimal, with no sign, and with a point in any locale. @low and
 * @high bound its product with the unit, whose case does not matter. NULL @units allow none.
 */
bool number_parse(const char *text, const struct number_unit *units, double low, double high,
		  double *value);

/* Digits alone. In base 16, "0x" may come first. */
bool number_parse_whole(const char *text, unsigned base, uint64_t low, uint64_t high,
			uint64_t *value);

/* As in C: "-2", "0x1f" or "0644". It must fit 64 bits, with or without a sign. */
bool number_parse_literal(const char *text, uint64_t *value);
