/*
 * In a repeatable guest the agent talks to the host by LINK_CALL_INSTRUCTION, at which the vCPU
 * stops until it has its answer. Each call reaches the session as a message on the line that a
 * virtio console would have, and the answer is written straight into the guest's memory.
 */
#pragma once

#include "guest-agent/protocol.h"
#include "host/guest/target.h"

struct qemu_calls;

struct qemu_calls *qemu_calls_start(const struct target_config *config, const struct ram *ram,
				    _Atomic uint64_t *late_inputs);

void qemu_note_unrepeatable(const struct target_config *config, const char *cause, const char *fix);

/* The type of the call that a vCPU has stopped at, or 0 if it is no valid call. */
enum message_type qemu_calls_read(struct qemu_calls *calls, const struct regs *regs);

/* Passes that call on, and returns once the guest has its answer. */
void qemu_calls_answer(struct qemu_calls *calls);

/* Ends any wait for an answer. */
void qemu_calls_stop(struct qemu_calls *calls);
void qemu_calls_free(struct qemu_calls *calls);
