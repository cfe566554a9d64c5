/* A guest that is booted for the run, on the best target that this host has for it. */
#pragma once

#include "host/session/options.h"

/* Adds to @notes what the user should know. */
struct guest *booted_open(const struct run_options *options, GPtrArray *notes, GError **error);
