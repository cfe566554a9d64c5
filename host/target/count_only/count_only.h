/* A running guest as a target for counting: it lists the vCPU threads, and takes no samples. */
#pragma once

#include "host/guest/target.h"

extern const struct target_ops target_count_only;
