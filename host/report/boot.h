/* The initcalls of a profile: what do_one_initcall() was calling when each sample was taken. */
#pragma once

#include "host/profile/profile.h"
#include "host/profile/row_table.h"

struct initcall {
	const struct profile_function *function;
	struct tally total;
};

/* Rows of struct initcall, the heaviest first. */
struct row_table *boot_initcalls(const struct profile *profile);

/* Why @profile shows none of the kernel's own initcalls, and the fix; or NULL if it does. */
const char *boot_unsupported_reason(const struct profile *profile);

/* At most @limit rows; 0 for all. */
void boot_table(GString *out, const struct profile *profile, unsigned limit);
