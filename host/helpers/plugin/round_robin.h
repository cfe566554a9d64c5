/*
 * Under -icount, one thread of QEMU goes round all vCPUs. There is no call to steer it, so we find
 * its private fields. A QEMU that is built for loadable modules, as those of distributions are,
 * exports the symbols that lead to them.
 */
#pragma once

#include "host/helpers/plugin/icount.h"

/* At the first block of the first of @count vCPUs. Returns whether the calls below can be used. */
bool round_robin_find(unsigned count, struct icount first);

/* Ends the turn of the running vCPU, after its present block. */
void round_robin_yield(void);

/* QEMU skips a vCPU that is held. Pausing and resuming the machine lets go of all. */
void round_robin_hold(unsigned vcpu, bool held);

/* Before the running vCPU halts. */
void round_robin_release_all(void);

/*
 * After that, if it is the last to halt, and QEMU skips idle time. Its main thread would do so at
 * any point of the round, and the host's timing would then decide which vCPU wakes first.
 */
void round_robin_skip_idle_time(void);

/* Whether @vcpu is held, or halted with no interrupt to wake it. */
bool round_robin_is_idle(unsigned vcpu);
