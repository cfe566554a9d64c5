/* Tasks that are not running, from the kernel's lists, and the registers to unwind each from. */
#pragma once

#include "symbols/linux/guest_memory.h"

struct sleeper {
	/*
	 * As if the task had just called a function: the return address is on top of the stack.
	 * There is no ip.
	 */
	struct regs regs;
	unsigned cpu; /* the last that it ran on */
	bool idle;    /* a kernel thread that only waits for work */
};

bool sleeper_is_supported(const struct layout *layout);

/*
 * Fills @lasting with registers whose page table stays valid for as long as the kernel runs. @regs
 * are those of the stopped vCPU.
 */
bool sleeper_find_kernel(struct guest_memory *memory, const struct regs *regs,
			 struct regs *lasting);

/* Fills @tasks, of uint64_t, with all but the idle tasks. False if it did not get to the end. */
bool sleeper_list(struct guest_memory *memory, GArray *tasks);

/* 0 if the task can run. */
uint32_t sleeper_state(struct guest_memory *memory, uint64_t task_gva);
bool sleeper_is_idle(struct guest_memory *memory, uint64_t task_gva);

/* For a task that is not running. False if it has ended, or has never run. */
bool sleeper_read(struct guest_memory *memory, uint64_t task_gva, const struct regs *lasting,
		  struct sleeper *sleeper);
