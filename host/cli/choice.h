/* Which target and which triggers serve the options on this host, and what stands in for what. */
#pragma once

#include "host/cli/record_options.h"
#include "host/target/target.h"

struct choice {
	const struct record_options *options;
	const struct attachment *attachment; /* or NULL */
	GPtrArray *notes;

	const struct target_ops *ops;
	uint64_t exit_ns; /* on KVM: what one exit costs */
	uint64_t default_hz;
	struct event_plan plan; /* the caller clears it, also after a failure */
};

bool choice_make(struct choice *choice, const struct record_options *options,
		 const struct attachment *attachment, GPtrArray *notes, GError **error);
