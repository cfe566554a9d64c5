/*
 * An initcall that ends in a tail call has left the stack. But do_one_initcall() keeps its address
 * in a register that callees preserve, so its frame can be put back.
 */
#pragma once

#include "host/sample/codemap.h"

#define INITCALL_PROLOGUES 256

/* What one vCPU has learnt of the kernel's code. It starts zeroed. */
struct initcall_cache {
	const struct code *core;
	const struct function *dispatcher; /* do_one_initcall(), or NULL */
	enum gpr holder; /* that register; 0 until the dispatcher is seen on a stack */
	struct initcall_prologue {
		const struct function *function;
		uint32_t object;
		uint32_t position; /* of the holder among its pushes, from 1; 0 if it is none */
	} prologues[INITCALL_PROLOGUES];
};

/* @stack has only the kernel's frames, as unwind_kernel() found them from @regs. */
void initcall_restore(struct initcall_cache *cache, struct codemap_view *view,
		      const struct regs *regs, struct unwind_stack *stack);
