#include "x86/unwind.h"

#include "x86/insn.h"

/* Linux's struct pt_regs, in words. Its last five are the frame that the CPU pushes. */
enum {
	PT_R13 = 2,
	PT_BP = 4,
	PT_R10 = 7,
	PT_AX = 10,
	PT_DX = 12,
	PT_DI = 14,
	PT_IP = 16,
	PT_CS,
	PT_FLAGS,
	PT_SP,
	PT_SS,
	PT_WORDS,
};

#define WORD ((uint64_t)8)
#define USER_CS 0x33
#define USER32_CS 0x23

/* Task, softirq, hardirq, entry and five exception stacks: a true stack switches less often. */
#define MAX_STACK_SWITCHES 12

/* What a step returns when there is another frame. */
#define GO_ON UNWIND_NONE

struct walk {
	struct paging *paging;
	const struct unwind_code *code;
	uint64_t ip, sp, bp;
	bool interrupted; /* @ip can be any instruction, not only one after a call */
	bool user;
	/* The scratch registers of an interrupted frame: the vCPU's own, or a saved pt_regs. */
	const struct regs *live;
	uint64_t saved_gva;
};

const char *unwind_stop_name(enum unwind_stop stop)
{
	static const char *const names[UNWIND_STOP_COUNT] = {
		[UNWIND_NONE] = "none",
		[UNWIND_USER_ENTRY] = "user-entry",
		[UNWIND_END_OF_STACK] = "end-of-stack",
		[UNWIND_UNKNOWN_CODE] = "unknown-code",
		[UNWIND_NO_RULE] = "no-rule",
		[UNWIND_UNREADABLE] = "not-resident",
		[UNWIND_BAD_FRAME] = "bad-frame",
		[UNWIND_TOO_DEEP] = "too-deep",
		[UNWIND_LATE] = "late",
	};

	return stop < UNWIND_STOP_COUNT ? names[stop] : "other";
}

static bool read_scratch(struct walk *walk, enum gpr gpr, unsigned saved_word, uint64_t *value)
{
	if (walk->live) {
		*value = walk->live->gpr[gpr];
		return true;
	}
	return walk->saved_gva &&
	       paging_read_u64(walk->paging, walk->saved_gva + saved_word * WORD, value);
}

/* The stack pointer of the caller, or the address of saved registers. */
static bool frame_address(struct walk *walk, const struct orc_rule *rule, uint64_t *address)
{
	uint64_t offset = (uint64_t)(int64_t)rule->sp_offset;

	switch (rule->sp_reg) {
	case ORC_REG_SP:
		*address = walk->sp + offset;
		return true;
	case ORC_REG_BP:
		*address = walk->bp + offset;
		return true;
	case ORC_REG_SP_INDIRECT:
		if (!paging_read_u64(walk->paging, walk->sp, address))
			return false;
		*address += offset;
		return true;
	case ORC_REG_BP_INDIRECT:
		return paging_read_u64(walk->paging, walk->bp + offset, address);
	case ORC_REG_AX:
		return read_scratch(walk, GPR_AX, PT_AX, address);
	case ORC_REG_DX:
		return read_scratch(walk, GPR_DX, PT_DX, address);
	case ORC_REG_DI:
		return read_scratch(walk, GPR_DI, PT_DI, address);
	case ORC_REG_R10:
		return read_scratch(walk, GPR_R10, PT_R10, address);
	case ORC_REG_R13:
		return read_scratch(walk, GPR_R13, PT_R13, address);
	default:
		return false;
	}
}

/* Moves to the caller whose return address is at @slot_gva. */
static enum unwind_stop step_return(struct walk *walk, uint64_t slot_gva)
{
	if (!paging_read_u64(walk->paging, slot_gva, &walk->ip))
		return UNWIND_UNREADABLE;
	walk->sp = slot_gva + WORD;
	walk->interrupted = false;
	walk->live = NULL;
	walk->saved_gva = 0;
	return GO_ON;
}

/* Moves to the code that was interrupted. Unless @full, only the CPU's frame is there. */
static enum unwind_stop step_interrupt(struct walk *walk, uint64_t regs_gva, bool full)
{
	uint64_t saved[PT_WORDS];

	if (!paging_read(walk->paging, regs_gva + PT_IP * WORD, &saved[PT_IP],
			 (PT_WORDS - PT_IP) * WORD) ||
	    (full && !paging_read_u64(walk->paging, regs_gva + PT_BP * WORD, &saved[PT_BP])))
		return UNWIND_UNREADABLE;
	walk->ip = saved[PT_IP];
	walk->sp = saved[PT_SP];
	walk->interrupted = true;
	if (full) {
		walk->bp = saved[PT_BP];
		walk->live = NULL;
		walk->saved_gva = regs_gva;
	}
	/* A kernel thread starts from registers that are all zero. */
	if (!walk->ip && !saved[PT_CS])
		return UNWIND_END_OF_STACK;
	if ((uint16_t)saved[PT_CS] == USER_CS || (uint16_t)saved[PT_CS] == USER32_CS)
		return UNWIND_USER_ENTRY;
	return GO_ON;
}

/*
 * error_entry() pushes registers below its own return address, and then jumps to sync_regs(). So
 * seen from there, its caller has all of them, although the rule at the call knows only the CPU's.
 */
static bool has_user_regs_above(struct walk *walk)
{
	struct walk entry = *walk;

	return !walk->interrupted && step_interrupt(&entry, walk->sp, true) == UNWIND_USER_ENTRY;
}

static enum unwind_stop step_orc(struct walk *walk, const struct orc_rule *rule)
{
	uint64_t address, bp_base = walk->bp;
	enum unwind_stop stop;

	if (!frame_address(walk, rule, &address))
		return UNWIND_UNREADABLE;
	if (rule->type == ORC_CALL)
		stop = step_return(walk, address - WORD);
	else if (rule->type == ORC_REGS)
		stop = step_interrupt(walk, address, true);
	else if (has_user_regs_above(walk))
		stop = step_interrupt(walk, walk->sp, true);
	else
		stop = step_interrupt(walk, address - PT_IP * WORD, false);
	if (stop != GO_ON)
		return stop;

	walk->interrupted = rule->signal;
	if (rule->bp_reg == ORC_REG_NONE)
		return GO_ON;
	if (rule->bp_reg == ORC_REG_PREV_SP)
		bp_base = address;
	if (!paging_read_u64(walk->paging, bp_base + (uint64_t)(int64_t)rule->bp_offset, &walk->bp))
		return UNWIND_UNREADABLE;
	return GO_ON;
}

static bool holds_return_address(struct walk *walk, uint64_t slot_gva)
{
	uint64_t gva = paging_u64(walk->paging, slot_gva);

	return gva_is_kernel(gva) != walk->user && insn_follows_call(walk->paging, gva) &&
	       walk->code->region(walk->code->context, gva - 1);
}

/* A thunk may have made one call of its own, to trap speculation; the true caller is above. */
static enum unwind_stop step_thunk(struct walk *walk)
{
	for (uint64_t slot = walk->sp, tries = 0; tries < 2; slot += WORD, tries++) {
		uint64_t gva = paging_u64(walk->paging, slot);

		if (holds_return_address(walk, slot) &&
		    !walk->code->function(walk->code->context, gva - 1).thunk)
			return step_return(walk, slot);
	}
	return UNWIND_NO_RULE;
}

/* System call entry clears the frame pointer, and leaves its registers right above the frame. */
static enum unwind_stop step_last_frame(struct walk *walk)
{
	struct walk entry = *walk;

	if (walk->user || step_interrupt(&entry, walk->sp, true) != UNWIND_USER_ENTRY)
		return walk->interrupted ? UNWIND_BAD_FRAME : UNWIND_END_OF_STACK;
	*walk = entry;
	return UNWIND_USER_ENTRY;
}

/* Interrupted code may be without its frame, and following the pointer would skip its caller. */
static bool find_bare_return(struct walk *walk, uint64_t *slot_gva)
{
	struct unwind_function function = walk->code->function(walk->code->context, walk->ip);
	enum insn_frame state = insn_frame_state(walk->paging, function.gva, walk->ip);

	*slot_gva = state == INSN_FRAME_PUSHED ? walk->sp + WORD : walk->sp;
	return state != INSN_FRAME_BUILT && holds_return_address(walk, *slot_gva);
}

static enum unwind_stop step_frame_pointer(struct walk *walk)
{
	uint64_t frame = walk->bp, slot;

	if (walk->interrupted && find_bare_return(walk, &slot))
		return step_return(walk, slot);
	if (!frame)
		return step_last_frame(walk);
	if (gva_is_kernel(frame) == walk->user)
		return UNWIND_BAD_FRAME;
	/* Interrupt entry leaves the address of its pt_regs, plus one. */
	if (!walk->user && frame % WORD == 1)
		return step_interrupt(walk, frame - 1, true);
	if (frame % WORD || (walk->user && frame < walk->sp))
		return UNWIND_BAD_FRAME;
	if (!paging_read_u64(walk->paging, frame, &walk->bp))
		return UNWIND_UNREADABLE;
	return step_return(walk, frame + WORD);
}

/*
 * That loop is one of several alternatives for the same bytes, and the rules there are a mix of
 * all. So this drops what the loop has pushed, and returns the address of the MOV before it.
 */
static uint64_t leave_stuffing_loop(struct walk *walk, uint64_t gva)
{
	const uint64_t mov_size = 7, slot_size = 6;
	uint64_t loop = insn_stuffing_loop(walk->paging, gva);

	if (!loop)
		return gva;
	if (gva - loop <= 2 * slot_size)
		walk->sp += (gva - loop) / slot_size * WORD;
	return loop - mov_size;
}

static enum unwind_stop step(struct walk *walk, const struct unwind_region *region, uint64_t gva)
{
	const struct orc_rule *rule = NULL;

	if (walk->interrupted && gva - region->retpolines_gva < region->retpolines_size)
		return step_thunk(walk);
	if (region->orc) {
		if (walk->interrupted)
			gva = leave_stuffing_loop(walk, gva);
		rule = orc_table_find(region->orc, gva - region->orc_bias);
		if (rule && rule->type >= ORC_CALL)
			return step_orc(walk, rule);
	}
	if (walk->interrupted && walk->code->function(walk->code->context, gva).thunk)
		return step_thunk(walk);
	if (!region->orc)
		return step_frame_pointer(walk);
	return rule && rule->type == ORC_END_OF_STACK ? UNWIND_END_OF_STACK : UNWIND_NO_RULE;
}

/* A new thread's stack is made to "return" to the first instruction of ret_from_fork. */
static bool starts_thread(struct walk *walk, const struct unwind_region *region)
{
	const struct orc_rule *rule = orc_table_find(region->orc, walk->ip - region->orc_bias);

	return rule && rule->type == ORC_END_OF_STACK &&
	       walk->code->function(walk->code->context, walk->ip).gva == walk->ip;
}

static enum unwind_stop walk_stack(struct walk *walk, struct unwind_stack *stack)
{
	const struct unwind_region *region = NULL;
	enum unwind_stop stop = GO_ON;
	unsigned switches = 0;

	while (stop == GO_ON) {
		uint64_t gva = walk->ip - !walk->interrupted, sp = walk->sp;

		if (!region || !unwind_region_covers(region, gva))
			region = walk->code->region(walk->code->context, gva);
		if (stack->depth == UNWIND_MAX_FRAMES)
			return UNWIND_TOO_DEEP;
		if (!region && !walk->interrupted && !insn_follows_call(walk->paging, walk->ip))
			return UNWIND_BAD_FRAME;
		stack->frames[stack->depth++] = (struct frame){
			.address = region ? walk->ip - region->bias : walk->ip,
			.object = region ? region->object : FRAME_NO_OBJECT,
			.flags = (walk->interrupted ? 0 : FRAME_RETURN) |
				 (walk->user ? FRAME_USER : 0),
		};
		if (walk->live && walk->live->user_return_ip) {
			walk->ip = walk->live->user_return_ip;
			return UNWIND_USER_ENTRY;
		}
		if (region)
			stop = step(walk, region, gva);
		else
			stop = walk->user ? step_frame_pointer(walk) : UNWIND_UNKNOWN_CODE;
		if (stop == UNWIND_NO_RULE && region && region->orc &&
		    starts_thread(walk, region)) {
			stack->frames[stack->depth - 1].flags &= ~(uint32_t)FRAME_RETURN;
			return UNWIND_END_OF_STACK;
		}
		if (stop == GO_ON && walk->sp <= sp && ++switches > MAX_STACK_SWITCHES)
			return UNWIND_BAD_FRAME;
	}
	return stop;
}

enum unwind_stop unwind_kernel(struct paging *paging, const struct unwind_code *code,
			       const struct regs *regs, struct unwind_stack *stack,
			       struct unwind_user *user)
{
	struct walk walk = {
		.paging = paging,
		.code = code,
		.ip = regs->ip,
		.sp = regs->gpr[GPR_SP],
		.bp = regs->gpr[GPR_BP],
		.interrupted = true,
		.live = regs,
	};
	enum unwind_stop stop = walk_stack(&walk, stack);

	if (stop == UNWIND_USER_ENTRY)
		*user = (struct unwind_user){ walk.ip, walk.sp, walk.bp };
	return stop;
}

enum unwind_stop unwind_user(struct paging *paging, const struct unwind_code *code,
			     const struct unwind_user *user, struct unwind_stack *stack)
{
	struct walk walk = {
		.paging = paging,
		.code = code,
		.ip = user->ip,
		.sp = user->sp,
		.bp = user->bp,
		.interrupted = true,
		.user = true,
	};

	return walk_stack(&walk, stack);
}
