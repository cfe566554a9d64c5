/*
 * How a guest of our own fares: its oopses and warnings, and whether and how it has ended. Any
 * program can print what the kernel would, so the console only says when to look, and gives the
 * words. The answers come from the kernel's variables and from the vCPUs.
 */
#pragma once

#include "host/guest/target.h"
#include "host/session/console.h"
#include "symbols/linux/vitals.h"

enum health_end {
	HEALTH_POWER_OFF,
	HEALTH_HALT,
	HEALTH_REBOOT,
	HEALTH_PANIC,
	HEALTH_UNEXPLAINED,
};

struct health {
	struct console console;
	struct vitals vitals;
	struct target *target;

	uint64_t oops_lines, oops_lines_ns; /* how many had been seen, and when that was checked */
	uint64_t final_lines;		    /* as many of the console's as have been acted on */
	uint64_t look_ns;		    /* when to look next whether it has stopped for good */
	uint64_t pause_ns;		    /* before the look after that */
	bool halted;
};

void health_init(struct health *health, const struct machine *machine, struct target *target);

/* Call it a few times a second. Returns whether the kernel now spins or halts for good. */
bool health_check(struct health *health, uint64_t now_ns);

/* Once the machine has ended, or health_check() has said so. */
enum health_end health_explain_end(struct health *health);

/* Returns how many there were, and adds a note that names them. */
uint64_t health_sum_up(struct health *health, enum console_fault kind, GPtrArray *notes);
