/* The ways to sum samples other than by function: the keys of 'report --sort'. */
#pragma once

#include "host/profile/profile.h"
#include "host/profile/sources.h"

struct grouping_input {
	const struct recording *recording;
	struct sources *sources; /* NULL unless lines or inlined frames are wanted */
};

struct grouping {
	const char *name;
	/* A small number that is equal for samples of one group. */
	uint32_t (*key)(const struct recording *recording, const struct sample *sample);
	/* The name of @sample's group. May add fields to @details. */
	char *(*describe)(const struct grouping_input *input, const struct sample *sample,
			  json_object *details);
	bool needs_sources;
};

/* Sets @grouping to NULL for "function". */
bool grouping_find(const char *name, const struct grouping **grouping, GError **error);

/* Equal for samples with one stack and one state. */
uint32_t grouping_stack_key(const struct recording *recording, const struct sample *sample);
