/*
 * The Mann-Whitney test, and the Hodges-Lehmann estimate that goes with it. They assume nothing of
 * the noise, and one disturbed run moves them little.
 */
#pragma once

#include "base/bytes.h"
#include "base/owned.h"

#define RANK_MAX_RUNS 200

/* For two groups of fixed sizes. */
struct rank_test;

struct rank_test *rank_test_new(unsigned base_count, unsigned new_count);
void rank_test_free(struct rank_test *test);
DEFINE_OWNED(rank_test);

/* Takes the values that the calls below are about. */
void rank_test_load(struct rank_test *test, const double *base, const double *new);

double rank_test_shift(const struct rank_test *test);

/*
 * Bounds that the true shift passes with a chance of at most @alpha each. Infinite for too few
 * runs.
 */
double rank_test_low(const struct rank_test *test, double alpha);
double rank_test_high(const struct rank_test *test, double alpha);
