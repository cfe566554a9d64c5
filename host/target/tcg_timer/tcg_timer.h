/* QEMU's emulator, sampled by the host's clock: our plugin stops a vCPU when its timer fires. */
#pragma once

#include "host/guest/target.h"

extern const struct target_ops target_tcg_timer;
