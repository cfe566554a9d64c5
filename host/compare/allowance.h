/*
 * Two builds that do the same work can still differ in their counts, by more than runs in several
 * layouts show. An allowance is that margin. './dev bench gate' measures how often it holds.
 */
#pragma once

#include "host/compare/runs.h"

/* All are fractions. A function is allowed @own of its cost plus @own_of_total of the total. */
struct allowance {
	double total; /* also for the elapsed time */
	double own, own_of_total;
};

/* For the event of @runs, and for the instructions that ran beside it. */
struct allowance allowance_for_cost(const struct runs *runs);
struct allowance allowance_for_work(const struct runs *runs);
