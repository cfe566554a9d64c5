/*
 * In a repeatable guest the agent talks to the host by LINK_CALL_INSTRUCTION, at which the vCPU
 * stops until it has its answer. Each call reaches the session as a message on the line that a
 * virtio console would have, and the answer is written straight into the guest's memory.
 */
#pragma once

#include "guest-agent/protocol.h"
#include "host/guest/target.h"

struct agent_calls;

struct agent_calls *agent_calls_start(const struct target_config *config, const struct ram *ram,
				      _Atomic uint64_t *late_inputs);

void agent_calls_note_unrepeatable(const struct target_config *config, const char *cause,
				   const char *fix);

/* The type of the call that a vCPU has stopped at, or 0 if it is no valid call. */
enum message_type agent_calls_read(struct agent_calls *calls, const struct regs *regs);

/* Passes that call on, and returns once the guest has its answer. */
void agent_calls_answer(struct agent_calls *calls);

/* Ends any wait for an answer. */
void agent_calls_stop(struct agent_calls *calls);
void agent_calls_free(struct agent_calls *calls);
