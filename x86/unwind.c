#include "x86/unwind.h"

#include "x86/insn.h"
#include "x86/prologue.h"
#include "x86/pt_regs.h"

#define WORD ((uint64_t)8)

/*
 * The stack pointer only rises in a walk, unless it moves to another stack. A CPU has nine: task,
 * softirq, hardirq, entry, and five for exceptions. More moves than this mean a loop.
 */
#define MAX_STACK_SWITCHES 12

/* Linux fills the return predictor with 16 calls, and may have come through two more thunks. */
#define MAX_THUNK_CALLS 18

#define MAX_FRAME_SIZE 2048

/* The most that generated code without a frame, a stub or a small leaf, is taken to span. */
#define MAX_BARE_JIT_SIZE 4096

#define BIT(gpr) (1U << (gpr))
#define FRAME_REGISTERS (BIT(GPR_SP) | BIT(GPR_BP))

/* What a step returns when there is another frame. */
#define GO_ON UNWIND_NONE

struct walk {
	struct paging *paging;
	const struct unwind_code *code;
	uint64_t ip, sp, bp;
	bool interrupted; /* @ip can be any instruction, not only one after a call */
	bool user;
	bool nested; /* an interrupt has run since this frame did */
	/* The scratch registers of an interrupted frame: the vCPU's own, or a saved pt_regs. */
	const struct regs *live;
	uint64_t saved_gva;

	/* Only for user mode. @sp and @bp above are newer than their copies in @gpr. */
	uint64_t *gpr;	/* CFI_REGISTERS of them */
	uint32_t known; /* a bit for each of those whose value is known */
	bool is_32bit;
	bool in_jit;
	bool chained; /* @bp was read from a frame, and so is a frame pointer */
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
		[UNWIND_TRAMPOLINE] = "return-trampoline",
		[UNWIND_NO_UNWINDER] = "no-unwinder",
	};

	return stop < UNWIND_STOP_COUNT ? names[stop] : "other";
}

static bool read_scratch(struct walk *walk, enum gpr gpr, uint64_t *value)
{
	if (walk->live) {
		*value = walk->live->gpr[gpr];
		return true;
	}
	return walk->saved_gva &&
	       paging_read_u64(walk->paging, walk->saved_gva + pt_regs_word(gpr) * WORD, value);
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
		return read_scratch(walk, GPR_AX, address);
	case ORC_REG_DX:
		return read_scratch(walk, GPR_DX, address);
	case ORC_REG_DI:
		return read_scratch(walk, GPR_DI, address);
	case ORC_REG_R10:
		return read_scratch(walk, GPR_R10, address);
	case ORC_REG_R13:
		return read_scratch(walk, GPR_R13, address);
	default:
		return false;
	}
}

/* How far @gva is into a return trampoline, whose kind goes to @hook; or -1. */
static inline int64_t find_trampoline(const struct walk *walk, uint64_t gva, enum unwind_hook *hook)
{
	const struct unwind_span *kernel = walk->code->traits->trampolines;
	struct unwind_span user;

	if (!walk->user) {
		for (*hook = 0; *hook < UNWIND_KERNEL_HOOKS; ++*hook)
			if (gva - kernel[*hook].gva < kernel[*hook].size)
				return (int64_t)(gva - kernel[*hook].gva);
		return -1;
	}
	/* The trampoline starts a page, so most addresses need no look at the process. */
	if (gva % GUEST_PAGE_SIZE >= UNWIND_USER_TRAMPOLINE_SIZE)
		return -1;
	*hook = UNWIND_HOOK_URETPROBE;
	user = walk->code->user_trampoline(walk->code->context);
	return gva - user.gva < user.size ? (int64_t)(gva - user.gva) : -1;
}

static uint64_t word_size(const struct walk *walk)
{
	return walk->is_32bit ? sizeof(uint32_t) : WORD;
}

static inline bool read_word(struct walk *walk, uint64_t gva, uint64_t *value)
{
	uint32_t half;

	if (!walk->is_32bit)
		return paging_read_u64(walk->paging, gva, value);
	if (!paging_read(walk->paging, (uint32_t)gva, &half, sizeof(half)))
		return false;
	*value = half;
	return true;
}

/* What cannot be read is 0. */
static uint64_t word_at(struct walk *walk, uint64_t gva)
{
	uint64_t value;

	return read_word(walk, gva, &value) ? value : 0;
}

/* Moves to the caller whose return address, @gva, belongs at @slot_gva. */
static enum unwind_stop step_to_caller(struct walk *walk, uint64_t slot_gva, uint64_t gva)
{
	struct unwind_hooked hooked = { .slot_gva = slot_gva };

	/* One tracer may have saved the trampoline of another. */
	for (unsigned hooks = 0; find_trampoline(walk, gva, &hooked.hook) == 0; hooks++)
		if (hooks == UNWIND_KERNEL_HOOKS ||
		    !(gva = walk->code->saved_return(walk->code->context, &hooked)))
			return UNWIND_TRAMPOLINE;
	walk->ip = gva;
	walk->sp = slot_gva + word_size(walk);
	walk->interrupted = false;
	walk->live = NULL;
	walk->saved_gva = 0;
	return GO_ON;
}

static enum unwind_stop step_return(struct walk *walk, uint64_t slot_gva)
{
	uint64_t gva;

	if (!read_word(walk, slot_gva, &gva))
		return UNWIND_UNREADABLE;
	return step_to_caller(walk, slot_gva, gva);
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
	walk->interrupted = walk->nested = true;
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

static bool is_code_selector(uint64_t cs)
{
	return cs == KERNEL_CS || cs == USER_CS || cs == USER32_CS;
}

/*
 * Whether a whole pt_regs lies at the stack pointer, although the ORC rule expects only the CPU's
 * frame, at @frame_gva. That happens to the caller of error_entry(), which pushes the registers
 * and moves its own return address below them. The caller's rule is out of date from then until
 * the "mov %rax, %rsp" after the call has run.
 */
static bool has_all_regs_above(struct walk *walk, uint64_t frame_gva)
{
	uint64_t cs = (uint16_t)paging_u64(walk->paging, walk->sp + PT_CS * WORD);

	return (!walk->interrupted || paging_holds(walk->paging, walk->ip, "\x48\x89\xc4", 3)) &&
	       is_code_selector(cs) &&
	       (cs != KERNEL_CS || !is_code_selector(paging_u64(walk->paging, frame_gva + WORD)));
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
	else if (has_all_regs_above(walk, address))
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
	uint64_t gva = word_at(walk, slot_gva);
	enum unwind_hook hook;

	if (find_trampoline(walk, gva, &hook) == 0)
		return true;
	return gva_is_kernel(gva) != walk->user && insn_follows_call(walk->paging, gva) &&
	       walk->code->region(walk->code->context, gva - 1);
}

static uint64_t function_of(const struct walk *walk, uint64_t gva)
{
	return walk->code->function(walk->code->context, gva);
}

static bool is_in_thunk(const struct walk *walk, uint64_t gva)
{
	const struct unwind_span *spans = walk->code->traits->thunks;

	for (unsigned i = 0; i < UNWIND_THUNK_SPANS && spans[i].size; i++)
		if (gva - spans[i].gva < spans[i].size)
			return true;
	return false;
}

/*
 * Thunks call each other to trap speculation, and a retpoline then puts the target of its jump
 * where a return address was. The true caller is above all that.
 */
static enum unwind_stop step_thunk(struct walk *walk)
{
	uint64_t slot = walk->sp, gva = paging_u64(walk->paging, slot);
	enum unwind_hook hook;

	for (unsigned calls = 0; calls < MAX_THUNK_CALLS && is_in_thunk(walk, gva); calls++)
		gva = paging_u64(walk->paging, slot += WORD);
	if (find_trampoline(walk, gva, &hook) == 0)
		return step_return(walk, slot);
	if (function_of(walk, gva) != gva && holds_return_address(walk, slot))
		return step_return(walk, slot);
	if (holds_return_address(walk, slot + WORD))
		return step_return(walk, slot + WORD);
	/* A new thread "returns" to the start of a function. */
	return function_of(walk, gva) == gva ? step_return(walk, slot) : UNWIND_NO_RULE;
}

/*
 * A traced function has returned into a tracer's trampoline, which will go on to the true caller.
 * The trampoline's rules are missing, or say that the stack ends. So its instructions, of which
 * @offset bytes have run, have to tell how much it has pushed.
 */
static enum unwind_stop step_trampoline(struct walk *walk, enum unwind_hook hook, uint64_t offset)
{
	struct unwind_hooked hooked = { hook, walk->sp - WORD, !walk->nested };
	uint64_t depth, gva = 0;

	/* In its system call, a uretprobe's trampoline has its stack pointer back at the start. */
	if (walk->user)
		gva = walk->code->saved_return(walk->code->context, &hooked);
	if (gva)
		return step_to_caller(walk, hooked.slot_gva, gva);
	if (!prologue_stack_depth(walk->paging, walk->ip - offset, walk->ip, &depth))
		return UNWIND_TRAMPOLINE;
	hooked.slot_gva += depth;
	/* With frame pointers, the trampoline sets RBP to the address of its pt_regs, plus one. */
	if (!walk->user && walk->bp == walk->sp + 1)
		walk->bp = paging_u64(walk->paging, walk->sp + PT_BP * WORD);
	gva = walk->code->saved_return(walk->code->context, &hooked);
	if (gva)
		return step_to_caller(walk, hooked.slot_gva, gva);
	/* Kretprobes and uretprobes put the true address back on the stack before they return. */
	if (hook != UNWIND_HOOK_GRAPH && holds_return_address(walk, hooked.slot_gva))
		return step_return(walk, hooked.slot_gva);
	return UNWIND_TRAMPOLINE;
}

/* System call entry clears the frame pointer, and leaves its registers right above the frame. */
static enum unwind_stop step_last_frame(struct walk *walk)
{
	struct walk entry = *walk;

	if (walk->user || step_interrupt(&entry, walk->sp, true) != UNWIND_USER_ENTRY)
		return walk->interrupted || (walk->user && !walk->chained) ? UNWIND_BAD_FRAME :
									     UNWIND_END_OF_STACK;
	*walk = entry;
	return UNWIND_USER_ENTRY;
}

/*
 * Whether @slot_gva holds the return address of generated code that has no frame. A JIT does not
 * clear its frames, so the word may be left over from an earlier call. After a direct call, the
 * target shows whether it led here. An indirect call is believed only if it comes from compiled
 * code, because that may keep no frame pointer, and then there is no other way on.
 */
static bool has_called_bare_jit(struct walk *walk, uint64_t slot_gva)
{
	uint64_t gva = word_at(walk, slot_gva), target = insn_call_target(walk->paging, gva);
	const struct unwind_region *caller;

	if (!holds_return_address(walk, slot_gva))
		return false;
	if (target)
		return walk->ip - target < MAX_BARE_JIT_SIZE &&
		       !prologue_starts_before(walk->paging, target, walk->ip);
	caller = walk->code->region(walk->code->context, gva - 1);
	return !caller || !caller->is_jit;
}

/* Interrupted code may be without its frame, and following the pointer would skip its caller. */
static bool find_bare_return(struct walk *walk, uint64_t *slot_gva)
{
	enum prologue_state state =
		prologue_state_at(walk->paging, function_of(walk, walk->ip), walk->ip);

	/* With a uprobe on the push, the IP is past it before it has run. So check the stack. */
	*slot_gva = walk->sp;
	if (state == PROLOGUE_PUSHED && word_at(walk, walk->sp) == walk->bp)
		*slot_gva += word_size(walk);
	if (walk->in_jit)
		return state != PROLOGUE_UNKNOWN || has_called_bare_jit(walk, *slot_gva);
	return state != PROLOGUE_BUILT && holds_return_address(walk, *slot_gva);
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
	if ((frame & (word_size(walk) - 1)) || (walk->user && frame < walk->sp))
		return UNWIND_BAD_FRAME;
	if (!read_word(walk, frame, &walk->bp))
		return UNWIND_UNREADABLE;
	walk->chained = true;
	return step_return(walk, frame + word_size(walk));
}

/*
 * Linux fills the CPU's return predictor with a loop of calls that never return. That loop is one
 * of several alternatives for the same bytes, and the ORC rules there are a mix of all of them. If
 * @gva lies in it, this drops what the loop has pushed, and returns the address of the MOV before
 * it, whose rule is sound. Otherwise it returns @gva.
 */
static uint64_t leave_stuffing_loop(struct walk *walk, uint64_t gva)
{
	/* Two calls, each over an INT3, and "add $16, %rsp". A DEC and a JNZ close the loop. */
	static const char body[] = "\xe8\1\0\0\0\xcc\xe8\1\0\0\0\xcc\x48\x83\xc4\x10";
	enum {
		MOV_SIZE = 7,
		SLOT_SIZE = INSN_CALL_SIZE + 1,
		BODY_SIZE = sizeof(body) - 1,
		LOOP_SIZE = BODY_SIZE + 5
	};
	uint8_t code[LOOP_SIZE + BODY_SIZE];

	if (!paging_read(walk->paging, gva - LOOP_SIZE, code, sizeof(code)))
		return gva;
	/* Every sample comes here, and memmem() takes longer to set up than this does to finish. */
	for (const uint8_t *at = code;
	     (at = memchr(at, OPCODE_CALL, (size_t)(code + LOOP_SIZE + 1 - at))); at++) {
		uint64_t offset = (uint64_t)(code + LOOP_SIZE - at);

		if (memcmp(at, body, BODY_SIZE) != 0)
			continue;
		if (offset <= (uint64_t)2 * SLOT_SIZE)
			walk->sp += offset / SLOT_SIZE * WORD;
		return gva - offset - MOV_SIZE;
	}
	return gva;
}

/* For code that ORC leaves out, such as the padding before a function, or clear_bhb_loop(). */
static enum unwind_stop step_without_rule(struct walk *walk, uint64_t gva)
{
	enum prologue_state state = prologue_state_at(walk->paging, function_of(walk, gva), gva);
	uint64_t slot;

	if (state == PROLOGUE_UNKNOWN)
		return UNWIND_NO_RULE;
	if (walk->interrupted && find_bare_return(walk, &slot))
		return step_return(walk, slot);
	if (state != PROLOGUE_BUILT || walk->bp - walk->sp > MAX_FRAME_SIZE ||
	    !holds_return_address(walk, walk->bp + WORD))
		return UNWIND_NO_RULE;
	return step_frame_pointer(walk);
}

/* Leaves the caller's values in @values, and returns a bit for each that is known. */
static inline uint32_t recover_registers(struct walk *walk, const struct cfi_rule *rule,
					 uint64_t *values)
{
	uint32_t known = walk->known | BIT(CFI_CFA), recovered = 0;

	for (unsigned i = 0; i < rule->count; i++) {
		struct cfi_change change = rule->changes[i];

		values[i] = walk->gpr[change.base] + (uint64_t)change.offset;
		if (change.how != CFI_LOST && (known & BIT(change.base)) &&
		    (change.how == CFI_IS || read_word(walk, values[i], &values[i])))
			recovered |= BIT(change.target);
	}
	return recovered;
}

static enum unwind_stop step_cfi(struct walk *walk, const struct cfi_rule *rule)
{
	uint64_t *gpr = walk->gpr, values[G_N_ELEMENTS(rule->changes)], cfa;
	enum unwind_stop stop;
	uint32_t recovered;

	gpr[GPR_SP] = walk->sp;
	gpr[GPR_BP] = walk->bp;
	if (!(walk->known & BIT(rule->cfa_base)))
		return UNWIND_NO_RULE;
	cfa = gpr[rule->cfa_base] + (uint64_t)rule->cfa_offset;
	if (rule->cfa_indirect && !read_word(walk, cfa, &cfa))
		return UNWIND_UNREADABLE;
	gpr[CFI_CFA] = cfa += (uint64_t)rule->cfa_addend;
	if (gva_is_kernel(cfa))
		return UNWIND_BAD_FRAME;
	recovered = recover_registers(walk, rule, values);
	if (!(recovered & BIT(CFI_IP)))
		return UNWIND_UNREADABLE;
	gpr[GPR_SP] = cfa;
	for (unsigned i = 0; i < rule->count; i++) {
		gpr[rule->changes[i].target] = values[i];
		walk->known &= ~BIT(rule->changes[i].target);
	}
	walk->known |= recovered;
	if (gva_is_kernel(gpr[CFI_IP]))
		return UNWIND_BAD_FRAME;
	stop = step_to_caller(walk, gpr[GPR_SP] - word_size(walk), gpr[CFI_IP]);
	walk->bp = walk->known & BIT(GPR_BP) ? gpr[GPR_BP] : 0;
	walk->interrupted = rule->kind == CFI_SIGNAL;
	walk->chained = false;
	return stop;
}

static const struct cfi_rule *find_cfi(struct walk *walk, const struct unwind_region *region,
				       uint64_t gva)
{
	struct cfi_cache *cache = walk->code->cfi_cache;
	const struct cfi_rule *rule = cfi_cache_find(cache, region->cfi, gva - region->bias);

	/* A system call that never returns, such as sigreturn, can be the end of its function. */
	if (rule->kind == CFI_ABSENT && walk->interrupted &&
	    insn_follows_system_call(walk->paging, gva))
		return cfi_cache_find(cache, region->cfi, gva - 1 - region->bias);
	return rule;
}

/* Code for i386 may ask for its own address before it sets up its frame. */
static bool follows_first_call(struct walk *walk)
{
	return walk->is_32bit && function_of(walk, walk->ip) == walk->ip - INSN_CALL_SIZE &&
	       insn_follows_call(walk->paging, walk->ip) && holds_return_address(walk, walk->sp);
}

static enum unwind_stop step_user(struct walk *walk, const struct unwind_region *region,
				  uint64_t gva)
{
	const struct cfi_rule *rule = region && region->cfi ? find_cfi(walk, region, gva) : NULL;
	enum unwind_stop stop;

	if (rule && rule->kind >= CFI_CALL)
		return step_cfi(walk, rule);
	if (rule && rule->kind != CFI_ABSENT)
		return rule->kind == CFI_OUTERMOST ? UNWIND_END_OF_STACK : UNWIND_NO_RULE;
	stop = follows_first_call(walk) ? step_return(walk, walk->sp) : step_frame_pointer(walk);
	walk->known &= FRAME_REGISTERS;
	return stop;
}

static enum unwind_stop step(struct walk *walk, const struct unwind_region *region, uint64_t gva)
{
	const struct orc_rule *rule;
	enum unwind_hook hook;
	int64_t offset = find_trampoline(walk, walk->ip, &hook);

	if (!walk->user && walk->code->traits->no_unwinder)
		return UNWIND_NO_UNWINDER;
	if (offset >= 0)
		return step_trampoline(walk, hook, (uint64_t)offset);
	if (walk->user)
		return step_user(walk, region, gva);
	if (!region)
		return UNWIND_UNKNOWN_CODE;
	if (walk->interrupted && (region->thunks || is_in_thunk(walk, gva)))
		return step_thunk(walk);
	if (!region->orc)
		return step_frame_pointer(walk);
	if (walk->interrupted)
		gva = leave_stuffing_loop(walk, gva);
	rule = orc_table_find(region->orc, gva - region->orc_bias);
	if (rule && rule->type >= ORC_CALL)
		return step_orc(walk, rule);
	return rule && rule->type == ORC_END_OF_STACK ? UNWIND_END_OF_STACK :
							step_without_rule(walk, gva);
}

/* A new thread's stack is made to "return" to the first instruction of ret_from_fork. */
static bool starts_thread(struct walk *walk, const struct unwind_region *region)
{
	const struct orc_rule *rule = orc_table_find(region->orc, walk->ip - region->orc_bias);

	return rule && rule->type == ORC_END_OF_STACK && function_of(walk, walk->ip) == walk->ip;
}

/*
 * Generated code may be entered by a push of the return address and a jump, as Java's interpreter
 * does it. No call precedes such an address, so it cannot be told from the garbage that we find
 * when RBP is not a frame pointer. Its frame is kept only if the walk goes on to a return address
 * that does follow a call.
 */
static bool is_in_doubt(struct walk *walk, const struct unwind_region *region)
{
	return !walk->interrupted && (!region || region->is_jit) &&
	       !insn_follows_call(walk->paging, walk->ip);
}

/* Without the kernel's types no mapping is known, but the page tables are. */
static bool is_user_code(const struct walk *walk)
{
	struct paging_page page;

	return walk->user && paging_query(walk->paging, walk->ip, &page) && page.executable;
}

/* @doubts is how many of the last frames are in doubt. */
static enum unwind_stop walk_frames(struct walk *walk, struct unwind_stack *stack, unsigned *doubts)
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
		if (is_in_doubt(walk, region)) {
			if (!region && !is_user_code(walk))
				return UNWIND_BAD_FRAME;
			++*doubts;
		} else if (*doubts && !walk->interrupted &&
			   !insn_follows_call(walk->paging, walk->ip)) {
			return UNWIND_BAD_FRAME;
		} else {
			*doubts = 0;
		}
		stack->places[stack->depth] = (struct unwind_place){ walk->ip, sp };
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
			walk->is_32bit = region->is_32bit;
		walk->in_jit = region && region->is_jit;
		stop = step(walk, region, gva);
		/* A signal handler "returns" to the first instruction of its trampoline. */
		if (walk->user && walk->interrupted && stop == GO_ON)
			stack->frames[stack->depth - 1].flags &= ~(uint32_t)FRAME_RETURN;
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

/* Drops the frames that are still in doubt, unless they fill the stack, as garbage would not. */
static enum unwind_stop walk_stack(struct walk *walk, struct unwind_stack *stack)
{
	unsigned doubts = 0;
	enum unwind_stop stop = walk_frames(walk, stack, &doubts);

	if (!doubts || stop == UNWIND_TOO_DEEP)
		return stop;
	stack->depth -= doubts;
	return UNWIND_BAD_FRAME;
}

/* They are still in the vCPU, or in a pt_regs. Failing both, only IP, SP and BP are known. */
static void find_user_registers(const struct walk *walk, struct unwind_user *user)
{
	uint64_t saved[PT_WORDS];

	*user = (struct unwind_user){ .known = FRAME_REGISTERS, .saved_gva = walk->saved_gva };
	if (walk->live) {
		unwind_user_from(user, walk->live);
	} else if (walk->saved_gva &&
		   paging_read(walk->paging, walk->saved_gva, saved, sizeof(saved))) {
		for (unsigned gpr = 0; gpr < GPR_COUNT; gpr++)
			user->gpr[gpr] = saved[pt_regs_word(gpr)];
		user->known = BIT(GPR_COUNT) - 1;
	}
	user->ip = walk->ip;
	user->gpr[GPR_SP] = walk->sp;
	user->gpr[GPR_BP] = walk->bp;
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
		find_user_registers(&walk, user);
	return stop;
}

uint64_t unwind_caller(struct paging *paging, const struct unwind_code *code, uint64_t slot_gva,
		       uint32_t *flags)
{
	struct walk walk = { .paging = paging, .code = code };

	/* Failing that, the trampoline is named, and not what lies before it. */
	*flags = step_return(&walk, slot_gva) == GO_ON ? FRAME_RETURN : 0;
	return *flags ? walk.ip : paging_u64(paging, slot_gva);
}

bool unwind_knows_user(const struct unwind_code *code, uint64_t gva)
{
	enum unwind_hook hook;

	return code->region(code->context, gva) ||
	       find_trampoline(&(struct walk){ .code = code, .user = true }, gva, &hook) >= 0;
}

enum unwind_stop unwind_user(struct paging *paging, const struct unwind_code *code,
			     const struct unwind_user *user, struct unwind_stack *stack)
{
	uint64_t gpr[CFI_REGISTERS] = { 0 };
	struct walk walk = {
		.paging = paging,
		.code = code,
		.ip = user->ip,
		.sp = user->gpr[GPR_SP],
		.bp = user->gpr[GPR_BP],
		.interrupted = true,
		.user = true,
		.gpr = gpr,
		.known = user->known,
	};

	memcpy(gpr, user->gpr, sizeof(user->gpr));
	return walk_stack(&walk, stack);
}
