/*
 * Off-CPU time, from a probe: a task enters finish_task_switch() as it gets a CPU back, still on
 * the stack on which it left, and with the task that has just left as the argument. A
 * second probe, at try_to_wake_up(), tells where its sleep ends and its wait for a CPU begins.
 *
 * In a kernel without type data, a task is told by its stack, and so are the idle task and the
 * kernel's threads.
 */
#pragma once

#include "host/profile/filter.h"
#include "host/sample/sampler.h"

#define ABSENCE_FIELD "state"

struct off_cpu;

struct off_cpu *off_cpu_new(struct sampler *sampler, const struct filter *filter);
void off_cpu_free(struct off_cpu *off_cpu);

/* The probe has just been placed. @memory and @regs are those of a stopped vCPU. */
void off_cpu_begin(struct off_cpu *off_cpu, struct guest_memory *memory, const struct regs *regs);

/*
 * Takes a sample of @events for each task that is still away, as if it had come back to the probe
 * at @site_gva and left again. For the session's thread; the guest may be running or gone.
 */
void off_cpu_cut(struct off_cpu *off_cpu, uint64_t site_gva, uint32_t events);

/* Tasks that are away now count as having left now. */
void off_cpu_restart(struct off_cpu *off_cpu);

bool off_cpu_is_wakeup(const struct off_cpu *off_cpu, const struct function *function);

/* The vCPU is at the entry of @function, one of the two. Any thread may call it. */
void off_cpu_hit(struct off_cpu *off_cpu, unsigned vcpu, const struct function *function,
		 const struct regs *regs, uint32_t events);
