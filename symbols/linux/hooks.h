/*
 * The return addresses that tracers have taken off a task's stack. Each tracer saves one with the
 * place that it came from, and that is what it is found by. Safe on the sample path.
 */
#pragma once

#include "symbols/linux/guest_memory.h"
#include "x86/unwind.h"

/* Fills in where the kernel's return trampolines are in this boot. */
void hooks_find_trampolines(const struct symtab *symtab, uint64_t slide,
			    struct unwind_span trampolines[UNWIND_KERNEL_HOOKS]);

struct unwind_span hooks_user_trampoline(struct guest_memory *memory, uint64_t task_gva);

/* 0 if it is not found. It can be the trampoline of another tracer. */
uint64_t hooks_saved_return(struct guest_memory *memory, uint64_t task_gva,
			    const struct unwind_hooked *hooked);
