/* QEMU's emulator where our plugin does not load: a timer stops it through the gdb stub. */
#pragma once

#include "host/guest/target.h"

extern const struct target_ops target_tcg_stub;
