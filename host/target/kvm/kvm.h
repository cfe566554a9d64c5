/* Our own VMM as a target. */
#pragma once

#include "host/guest/target.h"

extern const struct target_ops target_kvm;
