/* Whether a recording can be judged, by compare and by check alike. */
#pragma once

#include "host/profile/recording.h"

/* Refuses a run that did not end well, or whose kernel oopsed: it did only part of its work. */
bool fitness_check(const struct recording *recording, GError **error);

/* Refuses two files with the same contents. One that cannot be read is left for its reader. */
bool fitness_check_distinct(char *const *base, char *const *new, GError **error);

/* Whether another run would count just the same. @traits are those of its event. */
bool fitness_repeats(const struct run_facts *facts, unsigned traits);

/* What the run says of its kernel's WARN_ONs, as one line; or NULL if there were none. */
char *fitness_kernel_warning(const struct run_facts *facts);
