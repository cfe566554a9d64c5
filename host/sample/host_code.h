/* The host's own kernel, as code that the frames of --host-stacks lie in. */
#pragma once

#include "symbols/linux/code_loaded.h"

/* The frame that stands between the guest's stack and the host's. */
#define HOST_CODE_VMM_ADDRESS 16

/*
 * From a file in the form of /proc/kallsyms. A host address less region.bias is one of the code's
 * own, so that a recording does not tell where the host's kernel lies.
 */
struct code *host_code_load(const char *path, GError **error);
