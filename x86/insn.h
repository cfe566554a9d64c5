/* The little that the sample path must know about instructions: which ones move the stack. */
#pragma once

#include "x86/paging.h"

#define INSN_MAX_SIZE 15

/* Whether the byte before @gva could be a HLT. Only the target knows whether it was. */
bool insn_follows_halt(struct paging *paging, uint64_t gva);

/* Whether the vCPU stands just after "sti; hlt", and so has done nothing since it went idle. */
bool insn_ends_idle(struct paging *paging, const struct regs *regs);

/* Whether @gva is within a few instructions of a PAUSE, which marks a loop that waits. */
bool insn_is_near_pause(struct paging *paging, uint64_t gva);

/*
 * If the CPU has taken an interrupt and has run none of its handler, turns @regs back to the
 * code that was interrupted.
 */
void insn_undo_interrupt(struct paging *paging, struct regs *regs);

/* Whether a call instruction ends at @gva, as it does at every return address. */
bool insn_follows_call(struct paging *paging, uint64_t gva);

/* Where the direct call that ends at @gva goes; 0 if none ends there. */
uint64_t insn_call_target(struct paging *paging, uint64_t gva);

/* If @gva lies in the loop that stuffs the CPU's return predictor, the loop's start; else 0. */
uint64_t insn_stuffing_loop(struct paging *paging, uint64_t gva);

/*
 * How many bytes the straight code from @start_gva up to @gva leaves on the stack. It knows only
 * the instructions of return trampolines, and fails at any other.
 */
bool insn_stack_depth(struct paging *paging, uint64_t start_gva, uint64_t gva, uint64_t *depth);

/* Whether the functions of @text, a long stretch of compiled code, keep frame pointers. */
bool insn_keeps_frame_pointers(struct bytes text);

/* Whether the function at @start_gva sets up a frame pointer, and begins to before @end_gva. */
bool insn_builds_frame(struct paging *paging, uint64_t start_gva, uint64_t end_gva);

/* Where the return address is at an arbitrary instruction of a function with a frame pointer. */
enum insn_frame {
	INSN_FRAME_AT_SP,   /* before the prologue, or after the epilogue */
	INSN_FRAME_PUSHED,  /* between "push %rbp" and "mov %rsp, %rbp" */
	INSN_FRAME_BUILT,   /* next to the saved frame pointer */
	INSN_FRAME_UNKNOWN, /* the function has no such prologue */
};

/* @function_gva is 0 if the start of the function is not known. */
enum insn_frame insn_frame_state(struct paging *paging, uint64_t function_gva, uint64_t gva);

/*
 * Turns @regs, taken between two instructions, back to the start of the earlier one, which was
 * @size bytes at @gva. Returns false, and leaves @regs alone, if they are not what that
 * instruction would leave behind: an exception or interrupt came between.
 */
bool insn_rewind(struct paging *paging, uint64_t gva, unsigned size, struct regs *regs);
