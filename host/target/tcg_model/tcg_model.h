/* QEMU's emulator, with the guest's clock following what it runs: our plugin counts events. */
#pragma once

#include "host/guest/target.h"

extern const struct target_ops target_tcg_model;
