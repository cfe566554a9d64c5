/* The timer on QEMU: a thread that stops the whole guest through the gdb stub for each sample. */
#pragma once

#include "host/target/gdb.h"
#include "host/target/target.h"
#include "host/target/tcg_notes.h"

struct qemu_trigger;

/* What is different about a guest that is not ours. The calls come on the trigger's thread. */
struct qemu_owner {
	void (*stopped)(void *context);
	/* Returns whether it took so long that the time must not be charged to the guest. */
	bool (*resumed)(void *context);
	bool (*is_running)(void *context);
	void *context;
	struct pauses *pauses;
	double max_pause; /* a share of the time; 0 for no limit */
};

struct qemu_guest {
	struct gdb *gdb;
	unsigned vcpus;
	const pid_t *tids;
	const struct tcg_note *notes;	/* NULL without the plugin */
	const struct qemu_owner *owner; /* NULL for our own, which starts out stopped */
};

/* Makes @end_fd, which is readable once the stub hangs up or the eventfd @lost_fd is signalled. */
bool qemu_watch_end(int gdb_fd, int *end_fd, int *lost_fd, GError **error);

struct qemu_trigger *qemu_trigger_new(const struct target_config *config,
				      const struct qemu_guest *guest);
void qemu_trigger_free(struct qemu_trigger *trigger);

/* Lets the guest run. From here on the thread alone talks to the stub; it signals @lost_fd, an
 * eventfd, if it loses it. */
void qemu_trigger_start(struct qemu_trigger *trigger, int lost_fd);

/* Returns once the change is in force. */
void qemu_trigger_set_mode(struct qemu_trigger *trigger, enum target_mode mode);

/* Lets the thread finish the sample that it is taking. */
void qemu_trigger_join(struct qemu_trigger *trigger);
