/* A QEMU of our own, with its emulator, as a target. */
#pragma once

#include "host/guest/guest.h"

extern const struct target_ops target_qemu;

/* Makes @guest, which has its number of vCPUs, one for the emulator. */
bool target_qemu_offer(struct guest *guest, GError **error);
