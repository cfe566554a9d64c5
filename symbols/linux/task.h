/* The task that a vCPU is running, and in what context. Safe on the sample path. */
#pragma once

#include "symbols/linux/context.h"
#include "symbols/linux/guest_memory.h"

#define TASK_NAME_SIZE 16

struct task {
	uint32_t pid; /* as user space counts them: the thread group */
	uint32_t tid;
	char name[TASK_NAME_SIZE];
};

/* One vCPU's per-CPU base, kept between samples because user mode hides it. */
struct percpu {
	uint64_t base;
	bool known;
};

void percpu_update(struct percpu *percpu, struct guest_memory *memory, const struct regs *regs);

/* The address of the current task_struct, or 0. */
uint64_t task_current(struct guest_memory *memory, const struct percpu *percpu);
bool task_read(struct guest_memory *memory, uint64_t task_gva, struct task *task);
enum task_context task_context(struct guest_memory *memory, const struct percpu *percpu);
unsigned task_context_shift(const struct guest_memory *memory); /* for context_of_count() */

/*
 * A context switch changes the page table, then the stack, and only then the current task. These
 * find the task whose kernel stack holds @stack_gva, and move to its page table.
 */
uint64_t task_of_stack(struct guest_memory *memory, const struct percpu *percpu,
		       uint64_t current_gva, uint64_t stack_gva);
void task_enter_memory(struct guest_memory *memory, uint64_t task_gva);

/* Whether preemption is off, as it is in any interrupt too. Not every kernel keeps that count. */
bool task_holds_cpu(struct guest_memory *memory, const struct percpu *percpu);
bool task_sees_preemption(const struct layout *layout, const struct kernel *kernel);

/* A task that is known from inside the guest, and the GS base that it alone has in user mode. */
struct calibration_task {
	struct task task;
	uint64_t gs_base;
};

/*
 * For a kernel without type data: if the vCPU is running @calibration_task, fills in where
 * @layout's kernel keeps the current task, its ids and its name.
 */
bool task_calibrate(struct guest_memory *memory, const struct percpu *percpu,
		    const struct regs *regs, const struct calibration_task *calibration_task,
		    struct layout *layout);
