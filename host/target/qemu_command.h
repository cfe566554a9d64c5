/* QEMU's command line. Everything reaches it by descriptor, so no file or socket has a name. */
#pragma once

#include "host/target/child.h"
#include "host/target/machine.h"

struct qemu_fds {
	int ram;
	int gdb;
	int qmp;
	int plugin; /* -1 for none */
	int shared;
	bool probes;
	int hold; /* for the plugin of a repeatable machine, which is the counting one */
};

void qemu_command_build(struct child *qemu, const struct machine *machine,
			const struct qemu_fds *fds);
