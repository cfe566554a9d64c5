/*
 * One side may lack names that the other has, as a bare bzImage does beside a build tree. Such code
 * is compared without names on both.
 */
#pragma once

#include "host/compare/runs.h"

/* Adds such modules and programs to the options of @runs. Returns whether any is new there. */
bool unnamed_find(struct runs *runs);
