/* A client for QEMU's gdb stub, as far as sampling needs one. */
#pragma once

#include "base/bytes.h"
#include "base/owned.h"
#include "host/sample/pauses.h"
#include "x86/regs.h"

struct gdb;

/* @cpus are QEMU's indexes of the vCPUs, or NULL for 0 and up. @fd and @pauses are borrowed. */
struct gdb *gdb_new(int fd, unsigned count, const unsigned *cpus, struct pauses *pauses);
void gdb_free(struct gdb *gdb);
DEFINE_OWNED(gdb);

/* Reads the layout of the registers. The guest must be stopped. */
bool gdb_describe(struct gdb *gdb, GError **error);

enum gdb_stop {
	GDB_LOST, /* the stub has gone, or has said what makes no sense */
	GDB_STOPPED,
	GDB_WAS_PAUSED, /* by someone else, so it is not ours to continue */
};

/* Stops every vCPU and fills in regs[] for each, in one round trip. @regs may be NULL. */
enum gdb_stop gdb_stop(struct gdb *gdb, struct regs *regs);

/* As the last gdb_stop() found it. */
bool gdb_is_halted(const struct gdb *gdb, unsigned vcpu);

/* While the guest is stopped. */
bool gdb_read_physical(struct gdb *gdb, uint64_t gpa, uint8_t *out, size_t size);

/* Returns once the guest runs again. */
bool gdb_continue(struct gdb *gdb);

/* For others who hold the socket. The client is not disturbed by this one. */
bool gdb_resume(int fd);

/* Leaves the guest running and the stub as it was found, in whatever state a client left them. */
bool gdb_release(int fd);
