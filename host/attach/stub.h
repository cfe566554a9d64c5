/*
 * Putting a gdb stub on a running QEMU and taking it away. It has no address: QEMU gets a
 * descriptor.
 */
#pragma once

#include "host/attach/monitor.h"
#include "host/record/pauses.h"

struct stub {
	struct monitor *monitor;
	int fd; /* the client's end */
	struct pauses *pauses;
	bool has_chardev;
	bool has_server;
	uint64_t rescued_ns; /* the start of the last pause that stub_watch() ended */
};

/* Leaves the guest running. */
bool stub_open(struct stub *stub, int peer_fd, GError **error);

/* Ends a pause that the client has held for too long, as when it is itself stopped. */
void stub_watch(struct stub *stub);

/* Ends the client's pause, if it left one, and removes what stub_open() added. */
void stub_close(struct stub *stub);
