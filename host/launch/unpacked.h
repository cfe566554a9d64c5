/* Does a bzImage's decompressor's work on the host, which has often unpacked it already. */
#pragma once

#include "host/guest/machine.h"
#include "vmm/boot.h"

/*
 * Puts the kernel in @ram, at random addresses if it would choose such itself. Fails, with @ram
 * untouched, if the kernel has to unpack itself.
 */
bool unpacked_place(const struct machine *machine, const struct ram *ram,
		    struct boot_placed *placed);
