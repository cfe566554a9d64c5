/* Writing to the socket behind a character device. */
#pragma once

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "vmm/vm.h"

/* Waits while the reader is behind, which holds the guest back, but not past the machine's end. */
static inline void stream_send(const struct vm *vm, int fd, const uint8_t *data, size_t size)
{
	struct pollfd wait[] = { { fd, POLLOUT, 0 }, { vm->end_fd, POLLIN, 0 } };

	while (size && !wait[1].revents) {
		ssize_t sent = send(fd, data, size, MSG_NOSIGNAL | MSG_DONTWAIT);

		if (sent < 0 && errno != EAGAIN)
			return;
		if (sent < 0) {
			poll(wait, G_N_ELEMENTS(wait), -1);
			continue;
		}
		data += sent;
		size -= (size_t)sent;
	}
}
