/*
 * A guest that is already running, with the target that suits it: one that works through its vCPUs'
 * threads, or through QEMU's monitor and gdb stub.
 */
#pragma once

#include "host/session/options.h"

/* Adds to @notes what the user should know. */
struct guest *attached_open(const struct run_options *options, GPtrArray *notes, GError **error);
