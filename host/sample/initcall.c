#include "host/sample/initcall.h"

#include "x86/insn.h"
#include "x86/pt_regs.h"

#define WORD ((uint64_t)8)
#define PROLOGUE_SIZE 512 /* a function may return early, before it pushes anything */

static bool is_preserved(enum gpr gpr)
{
	return gpr == GPR_BX || gpr == GPR_BP || gpr >= GPR_R12;
}

/* Goes through the first instructions of a function. */
struct reader {
	struct paging *paging;
	uint64_t next_gva, end_gva;
	struct insn insn;
};

static struct reader reader_of(struct paging *paging, const struct function *function,
			       uint64_t bias)
{
	return (struct reader){
		.paging = paging,
		.next_gva = function->address + bias,
		.end_gva = MIN(function->end, function->address + PROLOGUE_SIZE) + bias,
	};
}

static bool read_next(struct reader *reader)
{
	reader->insn = insn_read(reader->paging, reader->next_gva);
	reader->next_gva += reader->insn.size;
	return reader->insn.size && reader->next_gva <= reader->end_gva;
}

/* The preserved register to which the dispatcher moves its argument, or 0. */
static enum gpr find_holder(const struct initcall_cache *cache, struct paging *paging)
{
	struct reader reader = reader_of(paging, cache->dispatcher, cache->core->region.bias);
	const struct insn *insn = &reader.insn;

	while (read_next(&reader))
		if (insn->opcode == OPCODE_STORE && insn->is_wide && insn->reg == GPR_DI &&
		    insn->operand == INSN_REGISTER && is_preserved(insn->rm))
			return insn->rm;
	return 0;
}

static uint32_t find_push(struct reader reader, enum gpr holder)
{
	const struct insn *insn = &reader.insn;
	uint32_t pushes = 0;

	while (read_next(&reader)) {
		if (insn->kind == INSN_PUSH && insn->rm == holder)
			return pushes + 1;
		pushes += insn->kind == INSN_PUSH && is_preserved(insn->rm);
		if (pushes && (insn->kind == INSN_CALL || insn->kind == INSN_CALL_INDIRECT))
			break;
	}
	return 0;
}

/* The cold part of a function runs in the frame that the rest has set up. */
static const struct function *whole_function(const struct symtab *symtab,
					     const struct function *function)
{
	const char *name = symtab_function_name(symtab, function), *cold = strstr(name, ".cold");
	g_autofree char *stem = cold ? g_strndup(name, (size_t)(cold - name)) : NULL;

	return (stem ? symtab_function_at(symtab, symtab_address(symtab, stem)) : NULL) ?: function;
}

/* Which of the words below its return address the function at @gva saves the holder in; or 0. */
static uint32_t position_of_holder(struct initcall_cache *cache, struct codemap_view *view,
				   uint64_t gva)
{
	const struct mapped_function at = codemap_find_function(view, gva);
	struct initcall_prologue *known;

	if (!at.function)
		return 0;
	known = &cache->prologues[symtab_function_index(at.code->symtab, at.function) %
				  INITCALL_PROLOGUES];
	if (known->function != at.function || known->object != at.region->object) {
		struct reader reader =
			reader_of(&view->memory->paging,
				  whole_function(at.code->symtab, at.function), at.region->bias);

		*known = (struct initcall_prologue){ at.function, at.region->object,
						     find_push(reader, cache->holder) };
	}
	return known->position;
}

/* The CPU aligns the stack for an interrupt, and the entry code saves all registers there. */
static uint64_t read_interrupted(struct paging *paging, const struct unwind_place *place,
				 enum gpr holder)
{
	uint64_t regs_gva = align_down(place->sp, 2 * WORD) - PT_WORDS * WORD;

	return paging_u64(paging, regs_gva + PT_IP * WORD) == place->ip ?
		       paging_u64(paging, regs_gva + pt_regs_word(holder) * WORD) :
		       0;
}

/*
 * What the holder had in the frame @outer. The nearest callee that uses the register has saved it
 * on its stack. If none has, the vCPU still has the value.
 */
static uint64_t read_holder(struct initcall_cache *cache, struct codemap_view *view,
			    const struct regs *regs, const struct unwind_stack *stack,
			    unsigned outer)
{
	struct paging *paging = &view->memory->paging;

	for (unsigned i = outer; i-- > 0;) {
		const struct unwind_place *place = &stack->places[i];
		bool has_called = stack->frames[i].flags & FRAME_RETURN;
		uint32_t position = position_of_holder(cache, view, place->ip - has_called);
		uint64_t saved_gva = stack->places[i + 1].sp - (position + 1) * WORD;

		if (position && saved_gva >= place->sp)
			return paging_u64(paging, saved_gva);
		if (i && !has_called)
			return read_interrupted(paging, place, cache->holder);
	}
	return regs->gpr[cache->holder];
}

/* The dispatcher also calls helpers, but only the initcall through a pointer. */
static bool follows_direct_call(const struct code *core, struct paging *paging, uint64_t gva)
{
	uint64_t target = insn_call_target(paging, gva);
	const struct function *callee =
		target ? symtab_function_at(core->symtab, target - core->region.bias) : NULL;

	return callee && !strstr(symtab_function_name(core->symtab, callee), "_indirect_");
}

/* Under Clang's LTO the kernel calls a stub, which jumps to the initcall unless that is inlined. */
static const struct function *behind_stub(const struct code *code, struct paging *paging,
					  const struct function *stub)
{
	const char *name = symtab_function_name(code->symtab, stub);
	struct reader reader = reader_of(paging, stub, code->region.bias);

	while (g_str_has_prefix(name, "__initstub__") && read_next(&reader)) {
		uint64_t address =
			reader.next_gva + (uint64_t)reader.insn.immediate - code->region.bias;
		bool jumps = reader.insn.kind == INSN_JUMP || reader.insn.kind == INSN_BRANCH;
		const struct function *target =
			jumps ? symtab_function_at(code->symtab, address) : NULL;

		if (target && target != stub &&
		    strstr(name, symtab_function_name(code->symtab, target)))
			return target;
	}
	return stub;
}

static bool lies_in(const struct frame *frame, const struct code *code,
		    const struct function *function)
{
	uint64_t address = frame->address - (frame->flags & FRAME_RETURN ? 1 : 0);

	return address >= function->low && address < function->end &&
	       frame->object == code->region.object;
}

static void restore_below(struct initcall_cache *cache, struct codemap_view *view,
			  const struct regs *regs, struct unwind_stack *stack, unsigned index)
{
	const struct frame *callee = &stack->frames[index - 1];
	struct paging *paging = &view->memory->paging;
	const struct function *initcall;
	const struct unwind_region *region;
	const struct code *code;
	uint64_t gva;

	if (follows_direct_call(cache->core, paging, stack->places[index].ip) ||
	    !(cache->holder = cache->holder ?: find_holder(cache, paging)))
		return;
	gva = read_holder(cache, view, regs, stack, index);
	code = gva_is_kernel(gva) ? codemap_find(view, gva, &region) : NULL;
	initcall = code ? symtab_function_at(code->symtab, gva - region->bias) : NULL;
	if (!initcall || initcall->address != gva - region->bias || lies_in(callee, code, initcall))
		return;
	initcall = behind_stub(code, paging, initcall);
	if (lies_in(callee, code, initcall))
		return;
	memmove(&stack->frames[index + 1], &stack->frames[index],
		(stack->depth++ - index) * sizeof(struct frame));
	stack->frames[index] =
		(struct frame){ initcall->address + 1, region->object, FRAME_RETURN };
}

void initcall_restore(struct initcall_cache *cache, struct codemap_view *view,
		      const struct regs *regs, struct unwind_stack *stack)
{
	const struct code *core = atomic_load_explicit(&view->map->core, memory_order_acquire);

	if (core && core != cache->core)
		*cache = (struct initcall_cache){
			.core = core,
			.dispatcher = symtab_function_at(
				core->symtab, symtab_address(core->symtab, "do_one_initcall")),
		};
	if (!core || !cache->dispatcher)
		return;
	for (unsigned i = 1; i < stack->depth && stack->depth < UNWIND_MAX_FRAMES; i++) {
		const struct frame *frame = &stack->frames[i];

		if (lies_in(frame, core, cache->dispatcher) && (frame->flags & FRAME_RETURN))
			return restore_below(cache, view, regs, stack, i);
	}
}
