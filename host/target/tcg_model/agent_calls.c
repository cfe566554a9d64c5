#include "host/target/tcg_model/agent_calls.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/text.h"

struct call {
	struct message_header header;
	uint8_t payload[MESSAGE_MAX_PAYLOAD];
};

struct agent_calls {
	struct target_config config;
	const struct ram *ram;
	int fd;
	GThread *reader;
	GAsyncQueue *answered;
	_Atomic uint8_t awaited;       /* the type of the call that a vCPU waits in, or 0 */
	_Atomic uint64_t *late_inputs; /* as in struct tcg_shared */
	struct paging paging;
	uint64_t answer_gva;
	struct call call;
};

enum message_type agent_calls_read(struct agent_calls *calls, const struct regs *regs)
{
	struct message_header *header = &calls->call.header;
	uint64_t gva = regs->gpr[GPR_DI];

	paging_enter(&calls->paging, sampler_ram(calls->config.sampler), regs);
	calls->answer_gva = regs->gpr[GPR_SI];
	if (!regs->user || gva_is_kernel(gva) ||
	    !paging_read(&calls->paging, gva, header, sizeof(*header)) ||
	    header->magic != MESSAGE_MAGIC || header->type >= MESSAGE_REPLY ||
	    header->size > MESSAGE_MAX_PAYLOAD ||
	    !paging_read(&calls->paging, gva + sizeof(*header), calls->call.payload, header->size))
		return 0;
	return header->type;
}

static void send_call(int fd, const struct call *call)
{
	send(fd, call, sizeof(call->header) + call->header.size, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void answer(struct agent_calls *calls, const struct message_header *message)
{
	size_t size = sizeof(*message) + message->size, part;

	for (size_t done = 0; done < size; done += part) {
		uint64_t gva = calls->answer_gva + done;
		struct paging_page page;
		void *host;

		part = MIN(size - done, GUEST_PAGE_SIZE - gva % GUEST_PAGE_SIZE);
		if (gva_is_kernel(gva) || !paging_query(&calls->paging, gva, &page) ||
		    !page.writable || !(host = ram_at(calls->ram, page.gpa, part)))
			return;
		memcpy(host, (const uint8_t *)message + done, part);
	}
}

static bool is_answered_soon(enum message_type type)
{
	/* Input is ready in a file, or in a filled or closed pipe. Any other may never come. */
	return type != MESSAGE_WANT_STDIN ||
	       poll(&(struct pollfd){ STDIN_FILENO, POLLIN, 0 }, 1, 0) > 0;
}

void agent_calls_answer(struct agent_calls *calls)
{
	bool waits = is_answered_soon(calls->call.header.type);

	calls->awaited = waits ? calls->call.header.type : 0;
	send_call(calls->fd, &calls->call);
	if (waits)
		g_async_queue_pop(calls->answered);
	else
		answer(calls, &(struct message_header){ MESSAGE_MAGIC, MESSAGE_TAKEN, 0 });
}

static void *read_answers(void *argument)
{
	struct agent_calls *calls = argument;
	struct call call;
	struct message_header *header = &call.header;

	while (recv(calls->fd, header, sizeof(*header), MSG_WAITALL) == sizeof(*header) &&
	       (!header->size ||
		recv(calls->fd, call.payload, header->size, MSG_WAITALL) == header->size)) {
		if (header->type == MESSAGE_WINDOW_SIZE && !calls->config.machine->interactive)
			continue;
		if (header->type == MESSAGE_WINDOW_SIZE ||
		    (header->type == MESSAGE_STDIN && calls->awaited != MESSAGE_WANT_STDIN)) {
			send_call(calls->config.machine->serial_input_fd, &call);
			++*calls->late_inputs;
		} else if (atomic_exchange(&calls->awaited, 0)) {
			answer(calls, header);
			g_async_queue_push(calls->answered, calls);
		}
	}
	g_async_queue_push(calls->answered, calls);
	return NULL;
}

void agent_calls_note_unrepeatable(const struct target_config *config, const char *cause,
				   const char *fix)
{
	config->facts->unrepeatable = facts_copy_text(config->facts, cause);
	/* 'tcg-instructions' promises exact counts. The model's must repeat only for compare. */
	if (config->machine->clock != CLOCK_OF_MODEL)
		text_add(config->notes, "the counts will not repeat exactly: %s\n%s", cause, fix);
}

struct agent_calls *agent_calls_start(const struct target_config *config, const struct ram *ram,
				      _Atomic uint64_t *late_inputs)
{
	struct agent_calls *calls = g_new0(struct agent_calls, 1);

	calls->late_inputs = late_inputs;
	calls->config = *config;
	calls->ram = ram;
	calls->fd = config->machine->lines[LINE_VIRTIO];
	calls->answered = g_async_queue_new();
	calls->reader = g_thread_new("calls", read_answers, calls);
	return calls;
}

void agent_calls_stop(struct agent_calls *calls)
{
	shutdown(calls->fd, SHUT_RD);
	g_thread_join(calls->reader);
	if (*calls->late_inputs)
		agent_calls_note_unrepeatable(
			&calls->config, "input arrived while the guest ran",
			"Take standard input from a file, or from /dev/null.");
}

void agent_calls_free(struct agent_calls *calls)
{
	g_async_queue_unref(calls->answered);
	g_free(calls);
}
