/* Conditions on the fields of a hit, in the syntax of ftrace's filters. */
#pragma once

#include "symbols/value.h"
#include "x86/owned.h"

struct filter;

struct filter *filter_parse(const char *text, GError **error);
void filter_free(struct filter *filter);
DEFINE_OWNED(filter);

/* A hit with none of the fields that @filter names passes. Safe on the sample path. */
bool filter_passes(const struct filter *filter, struct bytes fields);

/* Fails unless each field that @filter names is in @known, a set of strings. */
bool filter_check(const struct filter *filter, GHashTable *known, GError **error);

/* The same for one field, which @option names. The error lists those that there are. */
bool filter_check_field(const char *option, const char *name, GHashTable *known, GError **error);
