/* The seccomp filter of a process that is a guest's VMM; see docs/security.md. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* For every thread, and for good. Whatever needs another program or a new counter comes first. */
bool confine_process(GError **error);
