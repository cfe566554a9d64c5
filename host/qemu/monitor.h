/* What the monitor of an emulator tells of its guest. Both calls are for target_ops. */
#pragma once

#include "host/qemu/emulator.h"

/*
 * Reads the events that have arrived. Wakes a guest that has suspended itself, and fails at the
 * first other event after which the run would not go on, such as a disk's error.
 */
bool monitor_check(struct target *target, GError **error);

bool monitor_finds_halted(struct target *target);
