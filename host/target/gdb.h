/* A client for QEMU's gdb stub, as far as sampling needs one. */
#pragma once

#include "x86/bytes.h"
#include "x86/owned.h"
#include "x86/regs.h"

struct gdb;

/* Reads the layout of the registers from a stub whose guest is stopped. @fd stays the caller's. */
struct gdb *gdb_open(int fd, unsigned vcpus, GError **error);
void gdb_free(struct gdb *gdb);
DEFINE_OWNED(gdb);

/* These return false once the stub has gone, or has said what makes no sense. */

/* Stops every vCPU and fills in regs[] for each, in one round trip. */
bool gdb_stop(struct gdb *gdb, struct regs *regs);
bool gdb_is_halted(struct gdb *gdb, unsigned vcpu, bool *halted);
bool gdb_continue(struct gdb *gdb);
