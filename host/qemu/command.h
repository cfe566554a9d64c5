/* QEMU's command line. Everything reaches it by descriptor, so no file or socket has a name. */
#pragma once

#include "host/qemu/emulator.h"

#define QEMU_DISK_ID "disk%u"

/* Makes the emulator's sockets too. @kernel_fd is to boot in place of the machine's, or is -1. */
void qemu_command_build(struct emulator *emulator, int kernel_fd);

/* A machine with nothing to boot. */
void qemu_command_build_trial(struct child *qemu);

/* @shared_fd has a struct tcg_shared. @version is that of QEMU's interface for plugins. */
void qemu_command_add_plugin(struct child *qemu, int shared_fd, int ram_fd, int version);

/* An instruction takes 2 to the power of this, in nanoseconds, unless the model says otherwise. */
unsigned qemu_clock_shift(const struct machine *machine);
