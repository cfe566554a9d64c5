/* The tracepoints that are built into a kernel, read from its image. */
#pragma once

#include "symbols/image/kernel.h"

/* Their names as "SUBSYSTEM:NAME", sorted. After the NUL of each come its fields' names. */
GPtrArray *tracepoints_list(const struct kernel *kernel, GError **error);

static inline const char *tracepoint_fields(const char *name)
{
	return name + strlen(name) + 1;
}
