/*
 * Stack unwinding by ORC and by frame pointer, through interrupt, exception and NMI frames.
 * The stack is untrusted: every step is bounded. Nothing here allocates.
 */
#pragma once

#include "x86/orc.h"
#include "x86/paging.h"

#define UNWIND_MAX_FRAMES 256

/* Stored in recordings: only append. */
enum unwind_stop {
	UNWIND_NONE,	     /* no stack was asked for */
	UNWIND_USER_ENTRY,   /* complete: reached the registers of user mode */
	UNWIND_END_OF_STACK, /* complete: reached the first frame of a thread */
	UNWIND_UNKNOWN_CODE,
	UNWIND_NO_RULE,
	UNWIND_UNREADABLE,
	UNWIND_BAD_FRAME,
	UNWIND_TOO_DEEP,
	UNWIND_LATE, /* the vCPU had moved on since the event: only its address is known */
	UNWIND_STOP_COUNT,
};

static inline bool unwind_is_complete(enum unwind_stop stop)
{
	return stop == UNWIND_USER_ENTRY || stop == UNWIND_END_OF_STACK;
}

const char *unwind_stop_name(enum unwind_stop stop);

/* Stored in recordings. */
enum frame_flags {
	FRAME_RETURN = 1 << 0, /* a return address: the call is the instruction before it */
	FRAME_USER = 1 << 1,
};

#define FRAME_NO_OBJECT 0

struct frame {
	uint64_t address; /* in its object's own terms; a gva if it has no object */
	uint32_t object;
	uint32_t flags;
};

/* A stretch of known code. */
struct unwind_region {
	uint64_t start_gva;
	uint64_t end_gva;
	uint64_t bias; /* a gva, less this, is the address in the object */
	uint32_t object;
	const struct orc_table *orc; /* NULL for code that keeps frame pointers */
	uint64_t orc_bias;	     /* a gva, less this, is the address in @orc */
	/* Retpolines, whose rules take the address that they jump to for a return address. */
	uint64_t retpolines_gva;
	uint64_t retpolines_size;
};

static inline bool unwind_region_covers(const struct unwind_region *region, uint64_t gva)
{
	return gva >= region->start_gva && gva < region->end_gva;
}

struct unwind_function {
	uint64_t gva;
	bool thunk; /* a retpoline or its like, whose rules are missing or false on purpose */
};

struct unwind_code {
	/* The region that holds @gva, or NULL. A later call may fill it with another. */
	const struct unwind_region *(*region)(void *context, uint64_t gva);
	/* Asked only where rules do not suffice. Zero if the function is not known. */
	struct unwind_function (*function)(void *context, uint64_t gva);
	void *context;
};

/* Where user mode stands. */
struct unwind_user {
	uint64_t ip;
	uint64_t sp;
	uint64_t bp;
};

struct unwind_stack {
	unsigned depth;
	struct frame frames[UNWIND_MAX_FRAMES]; /* innermost first */
};

/* Appends the kernel frames to @stack. Fills @user if it returns UNWIND_USER_ENTRY. */
enum unwind_stop unwind_kernel(struct paging *paging, const struct unwind_code *code,
			       const struct regs *regs, struct unwind_stack *stack,
			       struct unwind_user *user);

/* Appends the user frames to @stack. */
enum unwind_stop unwind_user(struct paging *paging, const struct unwind_code *code,
			     const struct unwind_user *user, struct unwind_stack *stack);
