/*
 * Tracers replace a return address on the stack with that of their trampoline. They save the real
 * one in a record, with the address of its stack slot, by which it is found here. Safe on the
 * sample path.
 */
#pragma once

#include "symbols/linux/guest_memory.h"
#include "x86/unwind.h"

/* Fills in where the kernel's return trampolines are in this boot. */
void hooks_find_trampolines(const struct symtab *symtab, uint64_t slide,
			    struct unwind_span trampolines[UNWIND_KERNEL_HOOKS]);

struct unwind_span hooks_user_trampoline(struct guest_memory *memory, uint64_t task_gva);

/* The saved return address, or 0. It may itself be the trampoline of another tracer. */
uint64_t hooks_saved_return(struct guest_memory *memory, uint64_t task_gva,
			    const struct unwind_hooked *hooked);
