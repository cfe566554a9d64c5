/* Loading Linux and entering it by the 64-bit boot protocol, with no firmware. */
#pragma once

#include "vmm/vm.h"

/* The kernel inside a bzImage, already unpacked into RAM as its decompressor would leave it. */
struct boot_placed {
	uint64_t entry_gpa, end_gpa;
	uint8_t load_flags; /* to add */
	bool takes_five_levels;
};

/*
 * @kernel is a vmlinux or a bzImage. If @placed is NULL, a bzImage's own decompressor runs, and
 * chooses the KASLR offset.
 */
bool boot_linux(struct vm *vm, GBytes *kernel, const struct boot_placed *placed,
		struct bytes initrd, const char *command_line, GError **error);

/* Has vCPU 0 start at @entry_gpa in long mode, with the first 4 GiB mapped to themselves. */
bool boot_long_mode(struct vm *vm, uint64_t entry_gpa, bool five_levels, GError **error);
