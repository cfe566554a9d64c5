/*
 * Putting a gdb stub on a running QEMU and taking it away. Where it can, QEMU gets a descriptor, so
 * that the stub has no address.
 */
#pragma once

#include "host/helpers/guardian/monitor.h"
#include "host/sample/pauses.h"

struct stub {
	struct monitor *monitor;
	int fd; /* the client's end */
	struct pauses *pauses;
	bool has_chardev;
	bool has_server;
	uint64_t rescued_ns; /* the start of the last pause that stub_watch() ended */
};

/* Leaves the guest running. If QEMU takes no @peer_fd, @spare_fd becomes the client's end. */
bool stub_open(struct stub *stub, int peer_fd, int spare_fd, GError **error);

/* Ends a pause that the client has held for too long, as when it is itself stopped. */
void stub_watch(struct stub *stub);

/* Ends the client's pause, if it left one, and removes what stub_open() added. */
void stub_close(struct stub *stub);
