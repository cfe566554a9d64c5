/* The timer on QEMU: a thread that stops the whole guest through the gdb stub for each sample. */
#pragma once

#include "host/target/gdb.h"
#include "host/target/target.h"
#include "host/target/tcg_notes.h"

struct qemu_trigger;

/* @tids are the vCPUs' threads in the process @pid. @notes is NULL without the plugin. */
struct qemu_trigger *qemu_trigger_new(const struct target_config *config, struct gdb *gdb,
				      pid_t pid, const pid_t *tids, const struct tcg_note *notes);
void qemu_trigger_free(struct qemu_trigger *trigger);

/* Lets the guest run. From here on the thread alone talks to the stub; it signals @lost_fd, an
 * eventfd, if it loses it. */
void qemu_trigger_start(struct qemu_trigger *trigger, int lost_fd);

/* Returns once the change is in force. */
void qemu_trigger_set_mode(struct qemu_trigger *trigger, enum target_mode mode);

/* QEMU must have gone, or the thread may wait for it for ever. */
void qemu_trigger_join(struct qemu_trigger *trigger);
