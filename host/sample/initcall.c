#include "host/sample/initcall.h"

#include "x86/disasm.h"

#define WORD ((uint64_t)8)
#define PROLOGUE_SIZE 512 /* a function may return early, before it pushes anything */
#define CALL_SIZE 5
#define CALL_OPCODE 0xe8

/* Of Linux's struct pt_regs, in words. */
#define PT_IP 16
#define PT_WORDS 21

static const struct kept_register {
	const char *name;
	enum gpr gpr;
	unsigned word; /* in pt_regs */
} kept_registers[] = {
	{ "%r15", GPR_R15, 0 }, { "%r14", GPR_R14, 1 }, { "%r13", GPR_R13, 2 },
	{ "%r12", GPR_R12, 3 }, { "%rbp", GPR_BP, 4 },	{ "%rbx", GPR_BX, 5 },
};

/* The register in which @insn ends, if it is one of those and @insn starts with @start. */
static const struct kept_register *operand_of(const struct disasm_insn *insn, const char *start)
{
	for (size_t i = 0; i < G_N_ELEMENTS(kept_registers); i++)
		if (g_str_has_prefix(insn->text, start) &&
		    strcmp(insn->text + strlen(start), kept_registers[i].name) == 0)
			return &kept_registers[i];
	return NULL;
}

static GArray *read_prologue(struct paging *paging, const struct function *function, uint64_t bias)
{
	uint8_t code[PROLOGUE_SIZE];
	size_t size = MIN(sizeof(code), function->end - function->address);

	return paging_read(paging, function->address + bias, code, size) ?
		       disasm((struct bytes){ code, size }, function->address, false, NULL) :
		       NULL;
}

static const struct kept_register *find_holder(const struct initcall_cache *cache,
					       struct paging *paging)
{
	g_autoptr(GArray) insns =
		read_prologue(paging, cache->dispatcher, cache->core->region.bias);
	const struct kept_register *holder = NULL;

	for (guint i = 0; insns && !holder && i < insns->len; i++)
		holder = operand_of(&g_array_index(insns, struct disasm_insn, i), "movq    %rdi, ");
	return holder;
}

static uint32_t find_push(const GArray *insns, const struct kept_register *holder)
{
	uint32_t pushes = 0;

	for (guint i = 0; insns && i < insns->len; i++) {
		const struct disasm_insn *insn = &g_array_index(insns, struct disasm_insn, i);
		const struct kept_register *pushed = operand_of(insn, "pushq   ");

		if (pushed == holder)
			return pushes + 1;
		pushes += pushed != NULL;
		if (pushes && g_str_has_prefix(insn->text, "call"))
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
	const struct unwind_region *region;
	const struct code *code = codemap_find(view, gva, &region);
	const struct function *function =
		code ? symtab_function_at(code->symtab, gva - region->bias) : NULL;
	struct initcall_prologue *known;

	if (!function)
		return 0;
	known = &cache->prologues[symtab_function_index(code->symtab, function) %
				  INITCALL_PROLOGUES];
	if (known->function != function || known->object != region->object) {
		g_autoptr(GArray) insns =
			read_prologue(&view->memory->paging, whole_function(code->symtab, function),
				      region->bias);

		*known = (struct initcall_prologue){ function, region->object,
						     find_push(insns, cache->holder) };
	}
	return known->position;
}

/* The CPU aligns the stack for an interrupt, and the entry code saves all registers there. */
static uint64_t read_interrupted(struct paging *paging, const struct unwind_place *place,
				 const struct kept_register *holder)
{
	uint64_t regs_gva = align_down(place->sp, 2 * WORD) - PT_WORDS * WORD;

	return paging_u64(paging, regs_gva + PT_IP * WORD) == place->ip ?
		       paging_u64(paging, regs_gva + holder->word * WORD) :
		       0;
}

/* Its value in the frame @outer is with the first callee that has saved it, or is still there. */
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
	return regs->gpr[cache->holder->gpr];
}

/* The dispatcher also calls helpers, but only the initcall through a pointer. */
static bool follows_direct_call(const struct code *core, struct paging *paging, uint64_t gva)
{
	uint64_t call = paging_u64(paging, gva - CALL_SIZE);
	uint64_t target = gva + (uint64_t)(int32_t)(call >> 8) - core->region.bias;
	const struct function *callee = symtab_function_at(core->symtab, target);

	return (uint8_t)call == CALL_OPCODE && callee &&
	       !strstr(symtab_function_name(core->symtab, callee), "_indirect_");
}

/* Under Clang's LTO the kernel calls a stub, which jumps to the initcall unless that is inlined. */
static const struct function *behind_stub(const struct code *code, struct paging *paging,
					  const struct function *stub)
{
	const char *name = symtab_function_name(code->symtab, stub);
	g_autoptr(GArray) insns = g_str_has_prefix(name, "__initstub__") ?
					  read_prologue(paging, stub, code->region.bias) :
					  NULL;

	for (guint i = 0; insns && i < insns->len; i++) {
		const struct disasm_insn *insn = &g_array_index(insns, struct disasm_insn, i);
		const struct function *target =
			insn->is_jump ? symtab_function_at(code->symtab, insn->target) : NULL;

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

static void insert_before(struct unwind_stack *stack, unsigned index, struct frame frame)
{
	memmove(&stack->frames[index + 1], &stack->frames[index],
		(stack->depth++ - index) * sizeof(frame));
	stack->frames[index] = frame;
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
	insert_before(stack, index,
		      (struct frame){ initcall->address + 1, region->object, FRAME_RETURN });
}

void initcall_restore(struct initcall_cache *cache, struct codemap_view *view,
		      const struct regs *regs, struct unwind_stack *stack)
{
	const struct code *core = atomic_load_explicit(&view->map->core, memory_order_acquire);
	const struct function *dispatcher;

	if (core && core != cache->core)
		*cache = (struct initcall_cache){
			.core = core,
			.dispatcher = symtab_function_at(
				core->symtab, symtab_address(core->symtab, "do_one_initcall")),
		};
	dispatcher = core ? cache->dispatcher : NULL;
	for (unsigned i = 1; dispatcher && i < stack->depth && stack->depth < UNWIND_MAX_FRAMES;
	     i++) {
		const struct frame *frame = &stack->frames[i];

		if (lies_in(frame, core, dispatcher) && (frame->flags & FRAME_RETURN))
			return restore_below(cache, view, regs, stack, i);
	}
}
