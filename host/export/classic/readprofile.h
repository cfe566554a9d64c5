/* /proc/profile, in 32-bit words: a step, then a counter for each step from _stext to _etext. */
#pragma once

#include "host/export/classic/hits.h"

#define READPROFILE_STEP 4 /* of our own exports, as with profile=2 */
#define READPROFILE_MAX_SIZE (256 * MIB)

struct proc_profile {
	uint32_t step;
	size_t count;
	uint32_t *bins;
	bool swapped; /* it was in the other byte order */
};

/* With @detect_order, a file from a machine of the other byte order is read rightly. */
bool proc_profile_parse(struct proc_profile *profile, struct bytes file, bool detect_order,
			GError **error);
void proc_profile_clear(struct proc_profile *profile);

/* What @now has that @before, which may be NULL, did not. Refuses symbols of another kernel. */
struct hits *proc_profile_hits(const struct proc_profile *now, const struct proc_profile *before,
			       const struct code *kernel, GError **error);
