/* Which fields the hits of a recording have, for the options that name one. */
#pragma once

#include "host/profile/profile.h"

/*
 * Fails if --filter, --weight or --sort names a field that no hit has. Where one of the last two
 * does name one and no event is chosen, it chooses the first that has it, as a string to g_free().
 */
bool fields_check(struct profile_options *options, const struct recording *recording,
		  GError **error);
