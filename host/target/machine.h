/* A machine to boot, in terms that every target understands. Its maker owns all of it. */
#pragma once

#include "symbols/kernel.h"

#define MACHINE_MAX_COMMAND_LINE 2047

struct machine_disk {
	int fd;
	bool keep_changes;
};

struct machine_share {
	char tag[16];
	int fd; /* connected to its virtiofsd */
};

/* Each is one end of a stream socket. */
enum machine_line {
	LINE_CONSOLE, /* ttyS0 */
	LINE_SERIAL,  /* ttyS1 */
	LINE_VIRTIO,  /* hvc0, if the machine has virtio devices */
	LINE_COUNT,
};

struct machine {
	const struct kernel *kernel;
	int initrd_fd; /* or -1 */
	char *command_line;
	unsigned cpus;
	uint64_t memory_size;
	bool prefault; /* or the host's page faults would swell the guest's clear_page */

	bool virtio; /* it has a virtio console and a source of entropy */
	GArray *disks;
	GArray *shares;
	int lines[LINE_COUNT];

	/*
	 * Its clock follows its instructions, and its randomness is fixed. It has no virtio
	 * console: that line carries the guest's calls; see qemu_calls.h.
	 */
	bool repeatable;
	bool interactive;    /* its command has a terminal */
	int serial_input_fd; /* the other end of LINE_SERIAL */
};
