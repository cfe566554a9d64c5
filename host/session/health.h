/*
 * How a guest of our own fares: its oopses and warnings, and whether and how it has ended. Any
 * program can print what the kernel would, so the console only says when to look, and gives the
 * words. The answers come from the kernel's variables and from the vCPUs.
 */
#pragma once

#include "host/guest/guest.h"
#include "host/session/console.h"
#include "symbols/linux/vitals.h"

struct health {
	struct guest_health ops;
	const struct guest *guest;
	struct console console;
	struct vitals vitals;
	struct target *target;

	uint64_t oops_lines, oops_lines_ns; /* how many had been seen, and when that was checked */
	uint64_t final_lines;		    /* as many of the console's as have been acted on */
	uint64_t look_ns;		    /* when to look next whether it has stopped for good */
	uint64_t pause_ns;		    /* before the look after that */
	bool halted;
};

/* Makes it the health of @guest, which must have its machine. */
void health_init(struct health *health, struct guest *guest);
