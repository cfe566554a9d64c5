/*
 * A QEMU process of our own that emulates the guest, for hosts where KVM does not run it. The
 * backends in host/target/tcg_* are built on this, and differ in how they take samples.
 */
#pragma once

#include "base/child.h"
#include "host/guest/guest.h"
#include "host/qemu/gdb.h"
#include "host/qemu/qmp.h"

/* The first member of a backend's own struct, which comes from g_new0(). */
struct emulator {
	struct target target;
	const struct machine *machine;
	struct ram ram;
	struct child child;
	struct gdb *gdb;
	struct qmp qmp;	  /* once the guest runs, only its events are read */
	struct qmp spare; /* a second monitor, for commands; it is silent until it is greeted */
	int gdb_fd;
	int lost_fd;	    /* see stub_watch_end() */
	int console_fd;	    /* as QEMU numbers it */
	bool expects_stops; /* the backend pauses the guest, so a STOP event is no failure */
};

/* Tells @guest, which has its number of vCPUs, what the QEMU on PATH can do for it. */
bool emulator_offer(struct guest *guest, GError **error);

/* Makes the guest's RAM. The backend may then add arguments to @child. */
bool emulator_init(struct emulator *qemu, const struct target_ops *ops,
		   const struct target_config *config, GError **error);

/* Starts QEMU, and leaves the guest paused before its first instruction. */
bool emulator_launch(struct emulator *qemu, const struct target_config *config, GError **error);

/* Ends QEMU, and sets @error to say that it did @what, with its last output. Returns false. */
bool emulator_fail(struct emulator *qemu, const char *what, GError **error);

/* For a create() that has failed: has the backend destroy the target, and returns NULL. */
struct target *emulator_abandon(struct emulator *qemu);

/* The two halves of emulator_stop(), for a backend that has something to do between them. */
bool emulator_has_ended(const struct emulator *qemu);
enum target_end emulator_end(struct emulator *qemu, bool had_ended, GError **error);

/* For target_ops. */
void emulator_set_mode(struct target *target, enum target_mode mode);
enum target_end emulator_stop(struct target *target, GError **error);
void emulator_destroy(struct target *target);
