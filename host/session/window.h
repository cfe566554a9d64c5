/* The profile window: when the guest is sampled, and how tprof-mark changes that. */
#pragma once

#include "host/session/session.h"

struct window {
	const struct session_config *config;
	bool wanted;  /* by the run and the guest */
	bool stopped; /* by the host, which has the last word */
	bool is_open;
	bool looking;
	bool marked;   /* the guest has started or stopped it */
	bool finished; /* it does not open again */
	unsigned marks;
	uint64_t first_opened_ns;
	struct guest_time opened;
	uint64_t open_ns;      /* in all, up to the last time that it closed */
	char *phase;	       /* or NULL */
	json_object *phase_ns; /* that time by phase; its user makes it, and frees both */
};

void window_set_wanted(struct window *window, bool wanted);

/* Keeps it closed, whatever the guest asks for, or lets it follow the guest again. */
void window_set_stopped(struct window *window, bool stopped);

/* While it is closed, has the vCPUs stopped for sampler_enter(). */
void window_set_looking(struct window *window, bool looking);

/* Moves to @result the time for which it has been open, in all and by phase. */
void window_take_time(struct window *window, struct session_result *result);

/* "start", "stop", "reset", or the name of the phase that begins now. */
void window_mark(struct window *window, const char *mark);
