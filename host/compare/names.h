/* The names that each side's code has, whether it ran or not. */
#pragma once

#include "host/compare/runs.h"

void names_add(struct runs *runs, enum side side, const struct recording *recording);

/* Whether there are names for the functions of the module that @function is in. */
bool names_cover(const struct runs *runs, enum side side, const struct profile_function *function);

/* @function is of a profile that folds copies. Every side has the buckets, such as [user]. */
bool names_have(const struct runs *runs, enum side side, const struct profile_function *function);

/*
 * One side may lack names that the other has, as a bare bzImage does beside a build tree. Such code
 * is compared without names on both. This adds its modules and programs to the options of @runs,
 * and returns whether any is new there.
 */
bool names_find_missing(struct runs *runs);
