/* Conditions on the fields of a hit, in the syntax of ftrace's filters. */
#pragma once

#include "base/owned.h"
#include "symbols/linux/string_field.h"

struct filter;

struct filter *filter_parse(const char *text, GError **error);
void filter_free(struct filter *filter);
DEFINE_OWNED(filter);

/* A hit with none of the fields that @filter names passes. Safe on the sample path. */
bool filter_passes(const struct filter *filter, struct bytes fields);

/* A field of which some hit so far had a string and another only a user's address, or NULL. */
const char *filter_unread_string(const struct filter *filter);

/* @use, or more if it takes that to compare the field. @filter may be NULL. */
enum string_use filter_string_use(const struct filter *filter, const char *field,
				  enum string_use use);

/*
 * Fails unless each field that @filter names is in @known, a set of strings, and each comparison
 * has made sense for the hits so far.
 */
bool filter_check(const struct filter *filter, GHashTable *known, GError **error);

/* The same for one field, which @option names. The error lists those that there are. */
bool filter_check_field(const char *option, const char *name, GHashTable *known, GError **error);
