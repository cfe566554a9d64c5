/*
 * By how much the model's counts, and those of instructions, can differ between two builds that do
 * the same work, beyond what runs in several layouts show. './dev bench gate' measures how often
 * these hold.
 */
#pragma once

#include "host/compare/runs.h"

/* All are shares. */
struct allowance {
	double total; /* also for the elapsed time */
	double own,
		own_of_total; /* a function has the first of itself, and the second of the total */
};

/* For the event of @runs, and for the instructions that ran beside it. */
struct allowance allowance_for_cost(const struct runs *runs);
struct allowance allowance_for_work(const struct runs *runs);
