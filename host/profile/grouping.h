/* The ways to sum samples other than by function: the keys of 'report --sort'. */
#pragma once

#include "host/profile/profile.h"
#include "host/profile/sources.h"

struct grouping_input {
	const struct recording *recording;
	struct sources *sources; /* NULL unless lines or inlined frames are wanted */
	const char *field;
	const struct profile_function *function; /* in which the sample is counted */
};

struct grouping {
	const char *name;
	/* A small number that is equal for samples of one group. */
	uint32_t (*key)(const struct recording *recording, const struct sample_row *sample);
	/* The name of @sample's group. May add fields to @details. */
	char *(*describe)(const struct grouping_input *input, const struct sample_row *sample,
			  json_object *details);
	unsigned figures; /* what its groups are told apart by: enum estimate_figure */
	bool needs_sources;
	bool needs_data;   /* an event with addresses of data */
	bool by_function;  /* "function" is among its keys */
	const char *field; /* of "field:NAME", else NULL */
	/* Of a list of keys, which has no @key and @describe of its own; ends with NULL. */
	const struct grouping *const *parts;
};

#define GROUPING_MAX_PARTS 8

struct grouping_list {
	struct grouping whole;
	const struct grouping *parts[GROUPING_MAX_PARTS + 1];
	char name[GROUPING_MAX_PARTS * 32];
};

/* Sets @grouping to NULL for "function". */
bool grouping_find(const char *name, const struct grouping **grouping, GError **error);

/* The same for names with commas between them. @grouping may then point into @list. */
bool grouping_find_list(const char *names, struct grouping_list *list,
			const struct grouping **grouping, GError **error);

/* The escaped name of @sample's group by each key. */
char **grouping_describe(const struct grouping *grouping, const struct grouping_input *input,
			 const struct sample_row *sample, json_object *details);

/* Its key at @index, or NULL after the last. One that is no list is its own only key. */
const struct grouping *grouping_part(const struct grouping *grouping, unsigned index);

/* Equal for samples with one stack and one state. */
uint32_t grouping_stack_key(const struct recording *recording, const struct sample_row *sample);
