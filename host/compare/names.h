/* The names that one side's code has, whether it ran or not. */
#pragma once

#include "host/profile/profile.h"

/* A table from each escaped module name to the set of its escaped function names. */
GHashTable *names_new(void);

void names_add(GHashTable *names, const struct recording *recording);

/* Whether there are names for the functions of @module, which is as in a profile. */
bool names_cover(GHashTable *names, const char *module);

/* @function is of a profile that folds copies. Every side has the buckets, such as [user]. */
bool names_have(GHashTable *names, const struct profile_function *function);
