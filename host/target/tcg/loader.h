/* QEMU boots only a whole image, so a kernel that is in RAM already gets a small one. */
#pragma once

#include "vmm/boot.h"

/* Returns a file: the real-mode part of @bzimage, and code that enters the kernel. Or -1. */
int loader_make(struct bytes bzimage, const struct boot_placed *placed, GError **error);
