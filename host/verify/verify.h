/* Profiles work whose answers are known, to tell whether this host gives true profiles. */
#pragma once

#include "host/profile/profile.h"

enum check_outcome {
	CHECK_RIGHT,
	CHECK_WRONG,
	CHECK_NOT_JUDGED,
};

struct verification {
	void (*found)(void *context, const char *topic, enum check_outcome verdict,
		      const char *text);
	void *context;
};

/* Call it on the main thread. */
bool verify_host(const char *kernel, const struct verification *verification, GError **error);

/* The second half of that. @output is what the guest's program printed. */
bool verify_profile(const struct profile *profile, const char *output, bool is_slow,
		    const struct verification *verification, GError **error);
