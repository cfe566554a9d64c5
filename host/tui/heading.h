/* The lines above every page: what made the profile, what it lacks, and what is in view. */
#pragma once

#include "host/tui/picture.h"

/* @state, which may be empty, starts the line that says what is in view. */
void heading_append(GString *out, const struct picture *picture, const char *state);
