/* The timer on a QEMU without our plugin: a thread that stops the guest through the gdb stub. */
#pragma once

#include "host/guest/target.h"
#include "host/qemu/gdb.h"

struct stub_trigger;

struct stub_guest {
	struct gdb *gdb;
	unsigned vcpus;
	const pid_t *tids;
	bool starts_stopped; /* before its first instruction, and we are to let it run */

	/* The rest may be left out. The calls come on the trigger's thread. */
	struct pauses *pauses;
	double max_pause; /* of @pauses, as a share of the time; 0 for no limit */
	void (*stopped)(void *context);
	/* Returns whether it took so long that the time must not be charged to the guest. */
	bool (*resumed)(void *context);
	/* For a guest that others can pause too. Such a pause is waited out, and never ended. */
	bool (*is_running)(void *context);
	void *context;
};

/* Makes @end_fd, which is readable once the stub hangs up or the eventfd @lost_fd is signalled. */
bool stub_watch_end(int gdb_fd, int *end_fd, int *lost_fd, GError **error);

struct stub_trigger *stub_trigger_new(const struct target_config *config,
				      const struct stub_guest *guest);
void stub_trigger_free(struct stub_trigger *trigger);

/*
 * Lets the guest run. From here on the thread alone talks to the stub; it signals @lost_fd, an
 * eventfd, if it loses it.
 */
void stub_trigger_start(struct stub_trigger *trigger, int lost_fd);

/* Returns once the change is in force. */
void stub_trigger_set_mode(struct stub_trigger *trigger, enum target_mode mode);

/* Lets the thread finish the sample that it is taking. */
void stub_trigger_join(struct stub_trigger *trigger);
