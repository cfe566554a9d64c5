/* What tprof-vm and the router, a program of its own, agree on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define ROUTER_MAX_FORWARDS 64

enum {
	ROUTER_WIRE_FD = 3, /* a datagram for each Ethernet frame */
	ROUTER_CONTROL_FD,  /* takes a struct router_setup, and gives a struct router_answer */
};

struct router_setup {
	bool host_loopback;
	unsigned forward_count;
	struct router_forward {
		uint16_t host_port, guest_port;
	} forwards[ROUTER_MAX_FORWARDS];
};

struct router_answer {
	int error_number;   /* 0 if all is set up */
	uint16_t host_port; /* the one that failed */
};
