/* QEMU's emulator for a run that samples nothing. */
#pragma once

#include "host/guest/target.h"

extern const struct target_ops target_tcg_plain;
