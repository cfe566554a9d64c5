/* The names that one side's code has, whether it ran or not. */
#pragma once

#include "host/profile/profile.h"

struct names;

struct names *names_new(void);
void names_free(struct names *names);

void names_add(struct names *names, const struct recording *recording);

/* Whether there are names for the functions of @module, which is as in a profile. */
bool names_cover(const struct names *names, const char *module);

/* @function is of a profile that folds copies. Every side has the buckets, such as [user]. */
bool names_have(const struct names *names, const struct profile_function *function);
