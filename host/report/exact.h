/* Views of what is counted and not sampled, and of whole paths. */
#pragma once

#include "host/profile/paths.h"

/* @limit is of rows; 0 for all. */
void exact_calls_table(GString *out, const struct profile *profile, unsigned limit);
void exact_exits_table(GString *out, const struct profile *profile);

void exact_paths_table(GString *out, const struct profile *profile, const struct paths *paths,
		       unsigned limit);
void exact_paths_json(json_object *list, const struct profile *profile, const struct paths *paths);
