/*
 * QEMU can only boot from an image. For a kernel that we have already unpacked into RAM, we give it
 * a small image that just jumps there.
 */
#pragma once

#include "vmm/boot.h"

/* Returns a file: the real-mode part of @bzimage, and code that enters the kernel. Or -1. */
int loader_make(struct bytes bzimage, const struct boot_placed *placed, GError **error);
