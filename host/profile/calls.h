/* Exact counts of calls, which probes give beside any other event. */
#pragma once

#include "host/profile/naming.h"

struct caller {
	char *name;
	char *module;
	uint64_t calls;
	bool has_copy; /* the function is inlined in it, so @calls is 0 for want of a count */
};

/* The selection of @options, for the event of calls. False if @recording has none. */
bool calls_select(const struct recording *recording, const struct profile_options *options,
		  struct selection *selection);

/* Gives each probed function its calls and callers, also one that was never called. */
bool calls_add(struct profile *profile, const struct recording *recording,
	       const struct profile_options *options, GError **error);

/* Whether @function has calls that could not be counted. */
bool calls_are_lower_bound(const struct profile_function *function);

/* Of struct caller, the most frequent first. The caller frees the list, not its items. */
GList *calls_callers(const struct profile_function *function);
