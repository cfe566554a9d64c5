#include <fcntl.h>
#include <linux/serial_reg.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/io.h>
#include <termios.h>

#include "guest-agent/guest.h"

int link_open(const char *path)
{
	OWNED_FD fd = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
	struct termios mode;

	if (fd < 0 || tcgetattr(fd, &mode) < 0)
		return -1;
	cfmakeraw(&mode);
	cfsetspeed(&mode, B115200);
	mode.c_cflag |= CLOCAL | CREAD;
	mode.c_iflag &= ~(tcflag_t)IXOFF;
	tcsetattr(fd, TCSANOW, &mode);
	return fd_steal(&fd);
}

static bool read_all(int fd, void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t part = TEMP_FAILURE_RETRY(read(fd, (char *)data + done, size - done));

		if (part <= 0)
			return false;
		done += (size_t)part;
	}
	return true;
}

static bool compose(struct message *message, enum message_type type, const void *payload,
		    size_t size)
{
	if (size > MESSAGE_MAX_PAYLOAD)
		return false;
	message->header = (struct message_header){ MESSAGE_MAGIC, (uint8_t)type, (uint16_t)size };
	if (size)
		memcpy(message->payload, payload, size);
	return true;
}

bool link_send(int fd, enum message_type type, const void *payload, size_t size)
{
	struct message message;

	return compose(&message, type, payload, size) &&
	       fd_write_all(fd, &message, sizeof(message.header) + size);
}

bool link_send_by_port(enum message_type type, const void *payload, size_t size)
{
	const unsigned short port = 0x2f8;
	struct message message;

	if (!compose(&message, type, payload, size) || ioperm(port, UART_SCR + 1, true) < 0)
		return false;
	for (size_t i = 0; i < sizeof(message.header) + size; i++) {
		while (!(inb(port + UART_LSR) & UART_LSR_THRE))
			;
		outb(((const uint8_t *)&message)[i], port + UART_TX);
	}
	/* The host's UART flushes its output at this write, with which Linux ends each burst. */
	outb(0, port + UART_IER);
	return true;
}

#define QUOTE(...) #__VA_ARGS__
#define BYTES(list) ".byte " QUOTE(list)

bool link_call(enum message_type type, const void *payload, size_t size, struct message *answer)
{
	const size_t page_size = 4096;
	struct message message;

	if (!compose(&message, type, payload, size))
		return false;
	/* The host can write only to pages that are there, and are this process's own. */
	for (size_t at = 0; at < sizeof(*answer); at += page_size)
		((volatile char *)answer)[at] = 0;
	answer->payload[MESSAGE_MAX_PAYLOAD] = '\0';
	__asm__ volatile("jmp 1f; .balign 8; 1: " BYTES(LINK_CALL_INSTRUCTION)
			 :
			 : "D"(&message), "S"(answer)
			 : "memory");
	if (answer->header.magic != MESSAGE_MAGIC)
		return false;
	answer->payload[answer->header.size] = '\0';
	return true;
}

bool link_receive(int fd, struct message *message)
{
	if (!read_all(fd, &message->header, sizeof(message->header)) ||
	    message->header.magic != MESSAGE_MAGIC || message->header.size > MESSAGE_MAX_PAYLOAD ||
	    !read_all(fd, message->payload, message->header.size))
		return false;
	message->payload[message->header.size] = '\0';
	return true;
}

/*
 * A poll is sent again until it is answered: the agent may have started before tprof-vm, and what
 * is sent while no host listens is lost.
 */
static bool exchange_on_line(int line, enum message_type type, const void *payload, size_t size,
			     struct message *reply)
{
	const int patience_ms = type == MESSAGE_AGENT_POLL ? 2000 : -1;

	do {
		if (tcflush(line, TCIFLUSH) < 0 || !link_send(line, type, payload, size))
			return false;
	} while (poll(&(struct pollfd){ line, POLLIN, 0 }, 1, patience_ms) == 0);
	return link_receive(line, reply);
}

/* Processes take turns by a lock on @requests, which closing it releases. */
static bool exchange(int requests, enum message_type type, const void *payload, size_t size,
		     struct message *reply)
{
	OWNED_FD replies = -1;

	if (flock(requests, LOCK_EX) < 0 && errno != ENOSYS)
		return false;
	if (isatty(requests))
		return exchange_on_line(requests, type, payload, size, reply);
	replies = open(LINK_REPLIES, O_RDWR | O_CLOEXEC);
	return replies >= 0 && link_send(requests, type, payload, size) &&
	       link_receive(replies, reply);
}

static int held_line = -1;

void link_hold(int line)
{
	held_line = line;
}

bool link_request(enum message_type type, const void *payload, size_t size, struct message *reply)
{
	OWNED_FD requests = -1;

	if (link_call(type, payload, size, reply))
		return reply->header.type == MESSAGE_REPLY;
	if (held_line >= 0)
		return link_send(held_line, type, payload, size) &&
		       link_receive(held_line, reply) && reply->header.type == MESSAGE_REPLY;
	requests = open(LINK_REQUESTS, O_WRONLY | O_CLOEXEC);
	/* Under the built-in init, the line is init's alone. */
	if (requests < 0 && access(GUEST_JOB, F_OK) < 0)
		requests = link_open(LINK_SERIAL);
	if (requests >= 0 && exchange(requests, type, payload, size, reply))
		return reply->header.type == MESSAGE_REPLY;
	snprintf(reply->payload, sizeof(reply->payload), "cannot reach the host: %m");
	return false;
}

bool link_tell(const char *program, enum message_type type, const void *payload, size_t size)
{
	static struct message reply;

	if (link_request(type, payload, size, &reply))
		return true;
	fprintf(stderr, "%s: %s\n", program, reply.payload);
	return false;
}
