/*
 * Off-CPU time, from one probe: a task enters finish_task_switch() as it gets a CPU back, still on
 * the stack on which it left, and with the task that has just left as the argument.
 */
#pragma once

#include "host/record/sampler.h"

struct absences;

struct absences *absences_new(const struct kernel *kernel);
void absences_free(struct absences *absences);

/* Tasks that are away now count as having left now. */
void absences_restart(struct absences *absences);

/*
 * How long the vCPU's task has been away; 0 for a new task or an idle one. Any thread may call it.
 */
uint64_t absences_switch(struct absences *absences, struct sampler_vcpu *vcpu,
			 const struct regs *regs);
