/* A running QEMU as a target: each sample pauses the whole guest through the gdb stub. */
#pragma once

#include "host/guest/target.h"

extern const struct target_ops target_attached_stub;
