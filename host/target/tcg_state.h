/*
 * A vCPU's registers, for a plugin. QEMU before 9.0 gives it none. But the translated code, which
 * calls a callback directly, keeps the address of the CPU's state in RBP, and at the start of a
 * block that state is up to date.
 */
#pragma once

#include "x86/regs.h"

#define TCG_STATE_SIZE 464
#define TCG_STATE_IP 128
#define TCG_STATE_FLAGS 136

/* Only in the callback itself. */
#define TCG_STATE_OF_CALLER() (*(const void **)__builtin_frame_address(0))

/* False unless the bytes are those of a CPU in long mode, as in a QEMU laid out otherwise. */
bool tcg_state_registers(const uint8_t state[TCG_STATE_SIZE], uint64_t ip, struct regs *regs);

/* Whether they are those of a CPU that has run nothing yet. */
bool tcg_state_is_reset(const uint8_t state[TCG_STATE_SIZE]);
