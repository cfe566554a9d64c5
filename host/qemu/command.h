/* QEMU's command line. Everything reaches it by descriptor, so no file or socket has a name. */
#pragma once

#include "base/child.h"
#include "host/guest/machine.h"

#define QEMU_DISK_ID "disk%u"

struct qemu_fds {
	int ram;
	int gdb;
	int qmp;
	int spare_qmp;
	int kernel; /* to boot in place of the machine's, or -1 */
};

/* Returns the number that the console's descriptor has in QEMU. */
int qemu_command_build(struct child *qemu, const struct machine *machine,
		       const struct qemu_fds *fds);

/* A machine with nothing to boot. */
void qemu_command_build_trial(struct child *qemu);

/* @shared_fd has a struct tcg_shared. @version is that of QEMU's interface for plugins. */
void qemu_command_add_plugin(struct child *qemu, int shared_fd, int ram_fd, int version);

/* An instruction takes 2 to the power of this, in nanoseconds, unless the model says otherwise. */
unsigned qemu_clock_shift(const struct machine *machine);
