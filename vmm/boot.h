/* Loading Linux and entering it by the 64-bit boot protocol, with no firmware. */
#pragma once

#include "vmm/vm.h"

/* @kernel is a bzImage, whose own decompressor then runs and picks the slide, or a vmlinux. */
bool boot_linux(struct vm *vm, GBytes *kernel, struct bytes initrd, const char *command_line,
		GError **error);

/* Has vCPU 0 start at @entry_gpa in long mode, with the first 4 GiB mapped to themselves. */
bool boot_long_mode(struct vm *vm, uint64_t entry_gpa, GError **error);
