/*
 * The calls of a repeatable guest; see LINK_CALL_INSTRUCTION. They reach the session as messages on
 * the line that a virtio console would have, and its answers go straight into the guest's memory.
 */
#pragma once

#include "guest-agent/protocol.h"
#include "host/guest/target.h"

struct qemu_calls;

struct qemu_calls *qemu_calls_start(const struct target_config *config, const struct ram *ram,
				    _Atomic uint64_t *late_inputs);

void qemu_note_unrepeatable(const struct target_config *config, const char *cause, const char *fix);

/* The type of the call that a vCPU is held at, or 0 if it is none. */
enum message_type qemu_calls_read(struct qemu_calls *calls, const struct regs *regs);

/* Passes that call on, and returns once the guest has its answer. */
void qemu_calls_answer(struct qemu_calls *calls);

/* Ends any wait for an answer. */
void qemu_calls_stop(struct qemu_calls *calls);
void qemu_calls_free(struct qemu_calls *calls);
