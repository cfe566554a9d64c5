/* The tracepoints that are built into a kernel, read from its image. */
#pragma once

#include "symbols/kernel.h"

/* With two or more listeners, a tracepoint calls the function of this name and its own. */
#define TRACEPOINT_ITERATOR "__traceiter_"

/* Their names as "SUBSYSTEM:NAME", sorted. */
GPtrArray *tracepoints_list(const struct kernel *kernel, GError **error);
