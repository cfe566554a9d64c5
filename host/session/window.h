/* The profile window: when the guest is sampled, and how tprof-mark changes that. */
#pragma once

#include "host/guest/target.h"
#include "host/sample/writer.h"

/* Something that measures while the window is open. The calls come on the session's thread. */
struct window_observer {
	void (*changed)(void *context, bool open);
	void (*reset)(void *context);
	/* A few times a second, and at the end of each interval. False ends the run as failed. */
	bool (*tick)(void *context, bool ends_interval);
	uint64_t interval_ns; /* 0 for none */
	void *context;
};

struct window {
	const struct window_observer *observer; /* or NULL */
	struct target *target;
	struct guest_clock *clock;
	struct sampler *sampler; /* with @writer, NULL if nothing is sampled */
	struct writer *writer;
	struct probes *probes; /* or NULL */
	bool wanted;	       /* by the run and the guest */
	bool stopped;	       /* by the host, which has the last word */
	bool is_open;
	bool looking;
	bool marked; /* the guest has started or stopped it */
	bool finished;
	unsigned marks;
	uint64_t first_opened_ns;
	struct guest_time opened;
	uint64_t open_ns;      /* in all, up to the last time that it closed */
	char *phase;	       /* or NULL */
	json_object *phase_ns; /* that time by phase; its user makes it, and frees both */
};

void window_open(struct window *window);
void window_close(struct window *window);

/* Keeps it closed, whatever the guest asks for, or lets it follow the guest again. */
void window_set_stopped(struct window *window, bool stopped);

/* Closes it for good. */
void window_finish(struct window *window);

/* While it is closed, has the vCPUs stopped for sampler_enter(). */
void window_set_looking(struct window *window, bool looking);

/* For how long it has been open since the last call: in all, and by phase, which the caller frees.
 */
uint64_t window_take_time(struct window *window, json_object **phase_ns);

/* "start", "stop", "reset", or the name of the phase that begins now. */
void window_mark(struct window *window, const char *mark);
