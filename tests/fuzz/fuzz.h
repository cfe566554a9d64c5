/* A parser under libFuzzer. Its faults are the sanitizers' to find: a refusal is no fault. */
#pragma once

#include "base/encode.h"

struct fuzz_target {
	const char *name;
	void (*run)(struct bytes input);
	/* A valid input, from which the search starts. */
	void (*seed)(GByteArray *out);
};

/* Each ends with a row that has no name. */
extern const struct fuzz_target fuzz_kernel_targets[], fuzz_profile_targets[], fuzz_guest_targets[],
	fuzz_user_targets[];

static inline void seed_text(GByteArray *out, const char *text)
{
	encode_bytes(out, text, strlen(text));
}
