/*
 * An emulator stops a vCPU only between blocks of code, when the time that a sample stands for is
 * already past. These turn the vCPU's registers back to the code that took that time.
 */
#pragma once

#include "x86/paging.h"

/*
 * If the CPU has taken an interrupt and has run none of its handler, turns @regs back to the
 * code that was interrupted.
 */
void rewind_interrupt(struct paging *paging, struct regs *regs);

/*
 * Turns @regs, taken between two instructions, back to the start of the earlier one, which was
 * @size bytes at @gva. Returns false, and leaves @regs alone, if they are not what that
 * instruction would leave behind: an exception or interrupt came between.
 */
bool rewind_insn(struct paging *paging, uint64_t gva, unsigned size, struct regs *regs);
