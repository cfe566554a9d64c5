/*
 * What the code of a function tells about its stack frame, for where no unwind table does. Safe on
 * the sample path.
 */
#pragma once

#include "x86/paging.h"

/* Where the return address is at an arbitrary instruction of a function with a frame pointer. */
enum prologue_state {
	PROLOGUE_AT_SP,	  /* before the prologue, or after the epilogue */
	PROLOGUE_PUSHED,  /* between "push %rbp" and "mov %rsp, %rbp" */
	PROLOGUE_BUILT,	  /* next to the saved frame pointer */
	PROLOGUE_UNKNOWN, /* the function has no such prologue */
};

/* @function_gva is 0 if the start of the function is not known. */
enum prologue_state prologue_state_at(struct paging *paging, uint64_t function_gva, uint64_t gva);

/* Whether the function at @start_gva sets up a frame pointer, and begins to before @end_gva. */
bool prologue_starts_before(struct paging *paging, uint64_t start_gva, uint64_t end_gva);

/* Whether the functions of @text, a long stretch of compiled code, keep frame pointers. */
bool prologue_is_usual(struct bytes text);

/*
 * How many bytes the straight code from @start_gva up to @gva leaves on the stack. It knows only
 * the instructions of return trampolines, and fails at any other.
 */
bool prologue_stack_depth(struct paging *paging, uint64_t start_gva, uint64_t gva, uint64_t *depth);
