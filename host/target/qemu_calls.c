#include "host/target/qemu_calls.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

bool qemu_calls_read(struct qemu_calls *calls, const struct guest_ram *ram, const struct regs *regs)
{
	struct message_header *header = &calls->message.header;
	uint64_t gva = regs->gpr[GPR_DI];

	paging_enter(&calls->paging, ram, regs);
	calls->answer_gva = regs->gpr[GPR_SI];
	return regs->user && !gva_is_kernel(gva) &&
	       paging_read(&calls->paging, gva, header, sizeof(*header)) &&
	       header->magic == MESSAGE_MAGIC && header->type && header->type < MESSAGE_REPLY &&
	       header->size <= MESSAGE_MAX_PAYLOAD &&
	       paging_read(&calls->paging, gva + sizeof(*header), calls->message.payload,
			   header->size);
}

static size_t message_size(const struct qemu_calls *calls)
{
	return sizeof(calls->message.header) + calls->message.header.size;
}

static void answer(struct qemu_calls *calls)
{
	size_t size = message_size(calls), part;

	calls->awaited = 0;
	for (size_t done = 0; done < size; done += part) {
		uint64_t gva = calls->answer_gva + done;
		struct paging_page page;
		void *host;

		part = MIN(size - done, GUEST_PAGE_SIZE - gva % GUEST_PAGE_SIZE);
		if (gva_is_kernel(gva) || !paging_query(&calls->paging, gva, &page) ||
		    !page.writable || !(host = ram_at(calls->ram, page.gpa, part)))
			return;
		memcpy(host, (const uint8_t *)&calls->message + done, part);
	}
}

static bool is_answered_soon(enum message_type type)
{
	/* A file, or a pipe whose writer is ahead or has gone. Other input may never come. */
	if (type == MESSAGE_WANT_STDIN)
		return poll(&(struct pollfd){ STDIN_FILENO, POLLIN, 0 }, 1, 0) > 0;
	return type != MESSAGE_STOP;
}

bool qemu_calls_pass_on(struct qemu_calls *calls)
{
	bool waits = is_answered_soon(calls->message.header.type);

	send(calls->fd, &calls->message, message_size(calls), MSG_DONTWAIT | MSG_NOSIGNAL);
	calls->awaited = calls->message.header.type;
	if (waits)
		return false;
	calls->message.header = (struct message_header){ MESSAGE_MAGIC, MESSAGE_TAKEN, 0 };
	answer(calls);
	return true;
}

bool qemu_calls_receive(struct qemu_calls *calls)
{
	struct message_header *header = &calls->message.header;

	if (recv(calls->fd, header, sizeof(*header), MSG_WAITALL) != sizeof(*header) ||
	    (header->size &&
	     recv(calls->fd, calls->message.payload, header->size, MSG_WAITALL) != header->size)) {
		calls->fd = -1;
		return false;
	}
	if (header->type == MESSAGE_WINDOW_SIZE && !calls->machine->interactive)
		return false;
	if (header->type == MESSAGE_WINDOW_SIZE ||
	    (header->type == MESSAGE_STDIN && calls->awaited != MESSAGE_WANT_STDIN)) {
		calls->had_late_input = true;
		send(calls->machine->serial_input_fd, &calls->message, message_size(calls),
		     MSG_DONTWAIT | MSG_NOSIGNAL);
		return false;
	}
	if (!calls->awaited)
		return false;
	answer(calls);
	return true;
}
