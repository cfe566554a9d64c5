/*
 * Stack unwinding by ORC, by .eh_frame and by frame pointer, through interrupt, exception, NMI and
 * signal frames. The stack is untrusted: every step is bounded. Nothing here allocates.
 */
#pragma once

#include "x86/cfi.h"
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
	UNWIND_LATE,	   /* the vCPU had moved on since the event: only its address is known */
	UNWIND_TRAMPOLINE, /* the address that a tracer took off the stack was not found */
	UNWIND_NO_UNWINDER,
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
	bool thunks;		     /* all of it; see struct unwind_traits */
	const struct cfi_table *cfi; /* of a user's file, or NULL */
	bool is_32bit;
	bool is_jit; /* code that a process has generated */
};

static inline bool unwind_region_covers(const struct unwind_region *region, uint64_t gva)
{
	return gva >= region->start_gva && gva < region->end_gva;
}

/* The tracers that put a trampoline's address in place of a return address, and save that. */
enum unwind_hook {
	UNWIND_HOOK_GRAPH,     /* function_graph, and all else that is built on fgraph */
	UNWIND_HOOK_KRETPROBE, /* and all else that is built on rethook */
	UNWIND_HOOK_URETPROBE,
};

#define UNWIND_KERNEL_HOOKS UNWIND_HOOK_URETPROBE

/* An INT3, or from Linux 6.11 a system call with its pushes and pops. */
#define UNWIND_USER_TRAMPOLINE_SIZE 17

struct unwind_span {
	uint64_t gva;
	uint64_t size; /* 0 if there is none */
};

struct unwind_hooked {
	enum unwind_hook hook;
	uint64_t slot_gva; /* where the return address was */
	bool leaving;	   /* the trampoline runs, and may just have dropped its record */
};

#define UNWIND_THUNK_SPANS 8

/* What holds for all of one kernel's code, its modules included. */
struct unwind_traits {
	struct unwind_span trampolines[UNWIND_KERNEL_HOOKS];
	/* Retpolines, return thunks and their like, whose rules are missing or false on purpose. */
	struct unwind_span thunks[UNWIND_THUNK_SPANS];
	bool no_unwinder; /* it has neither ORC nor frame pointers */
};

struct unwind_code {
	/* The region that holds @gva, or NULL. A later call may fill it with another. */
	const struct unwind_region *(*region)(void *context, uint64_t gva);
	/* Asked only where rules do not suffice. Where the function starts, or 0 if not known. */
	uint64_t (*function)(void *context, uint64_t gva);
	/* What the kernel has saved for the current task, or 0. */
	uint64_t (*saved_return)(void *context, const struct unwind_hooked *hooked);
	struct unwind_span (*user_trampoline)(void *context);
	void *context;
	const struct unwind_traits *traits;
	struct cfi_cache *cfi_cache;
};

/* Where user mode stands. */
struct unwind_user {
	uint64_t ip;
	uint64_t gpr[GPR_COUNT];
	uint32_t known;	    /* a bit for each of those */
	uint64_t saved_gva; /* where the kernel's stack has them all, or 0 */
};

static inline void unwind_user_from(struct unwind_user *user, const struct regs *regs)
{
	user->ip = regs->ip;
	memcpy(user->gpr, regs->gpr, sizeof(user->gpr));
	user->known = (1U << GPR_COUNT) - 1;
}

struct unwind_stack {
	unsigned depth;
	struct frame frames[UNWIND_MAX_FRAMES]; /* innermost first */
	struct unwind_place {
		uint64_t ip;
		uint64_t sp;
	} places[UNWIND_MAX_FRAMES]; /* where the walk stood at each */
};

/* Appends the kernel frames to @stack. Fills @user if it returns UNWIND_USER_ENTRY. */
enum unwind_stop unwind_kernel(struct paging *paging, const struct unwind_code *code,
			       const struct regs *regs, struct unwind_stack *stack,
			       struct unwind_user *user);

/* The return address at @slot_gva of a kernel stack. @flags are those of its frame. */
uint64_t unwind_caller(struct paging *paging, const struct unwind_code *code, uint64_t slot_gva,
		       uint32_t *flags);

/* Whether a user stack that starts at @gva can have a frame with a name. */
bool unwind_knows_user(const struct unwind_code *code, uint64_t gva);

/* Appends the user frames to @stack. */
enum unwind_stop unwind_user(struct paging *paging, const struct unwind_code *code,
			     const struct unwind_user *user, struct unwind_stack *stack);
