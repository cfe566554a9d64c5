/* A machine to boot, in terms that every target understands. Its maker owns all of it. */
#pragma once

#include "base/elf_file.h"
#include "symbols/image/kernel.h"

#define MACHINE_MAX_COMMAND_LINE 2047

struct machine_disk {
	int fd;
	bool keep_changes;
	char export[40];  /* if not empty, @fd is connected to an NBD server, which has this */
	const char *path; /* as the user gave it */
};

/*
 * Sets @error for a read or a write that the host could not do, and returns false. @folder has the
 * changes that are to be thrown away.
 */
bool machine_disk_fail(const struct machine_disk *disk, const char *folder, bool writing,
		       const char *reason, GError **error);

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

/* What the guest's clock follows. */
enum machine_clock {
	CLOCK_OF_HOST,
	CLOCK_OF_INSTRUCTIONS, /* a nanosecond for each */
	CLOCK_OF_MODEL,
};

static inline const char *machine_clock_name(enum machine_clock clock)
{
	static const char *const names[] = { "host", "instructions", "model" };

	return names[clock];
}

struct machine {
	const struct kernel *kernel;
	struct elf_file **kernel_elf; /* NULL there unless it is unpacked; the target may take it */
	int initrd_fd;		      /* or -1 */
	char *command_line;
	unsigned cpus;
	const char *cpu_model; /* for the emulator */
	/*
	 * A kernel that sees a hypervisor gives up the queued spinlock of real machines, unless the
	 * hypervisor is KVM and the kernel takes "nopvspin". Any other must see no hypervisor.
	 */
	bool takes_nopvspin;
	bool counted; /* the host's hardware counters are to count its code */
	uint64_t memory_size;
	bool quick_start; /* nobody looks at its boot, so that may be cut short */
	bool prefault;	  /* or the host's page faults would swell the guest's clear_page */

	bool virtio; /* it has a virtio console and a source of entropy */
	GArray *disks;
	GArray *shares;
	int network_fd; /* a datagram socket for Ethernet frames, or -1 */
	int lines[LINE_COUNT];

	enum machine_clock clock;
	/*
	 * Its randomness is fixed, and it cannot see how long the host takes. It has no virtio
	 * console: that line carries the guest's calls; see agent_calls.h.
	 */
	bool repeatable;
	unsigned layout;     /* from 0: which of the runs that repeat it is to make */
	bool interactive;    /* its command has a terminal */
	int serial_input_fd; /* the other end of LINE_SERIAL */
};
