/*
 * The calls of a repeatable guest; see LINK_CALL_INSTRUCTION. They reach the session as messages on
 * the line that a virtio console would have, and its answers go straight into the guest's memory.
 */
#pragma once

#include "guest-agent/protocol.h"
#include "host/target/machine.h"
#include "vmm/ram.h"

struct qemu_calls {
	const struct machine *machine;
	const struct ram *ram;
	int fd; /* readable when qemu_calls_receive() has something to do */
	struct paging paging;
	uint64_t answer_gva;
	uint8_t awaited;     /* the type of the message that the vCPU is held for, or 0 */
	bool had_late_input; /* which the guest got at a moment of the host's choosing */
	struct {
		struct message_header header;
		uint8_t payload[MESSAGE_MAX_PAYLOAD];
	} message;
};

/* Reads the call into @message. False if it is none, and the guest may just go on. */
bool qemu_calls_read(struct qemu_calls *calls, const struct guest_ram *ram,
		     const struct regs *regs);

/* These return whether the call is over, so that the guest may go on. */
bool qemu_calls_pass_on(struct qemu_calls *calls);
bool qemu_calls_receive(struct qemu_calls *calls);
