/* Reading the task and the stack of a stopped vCPU into a sample. */
#include "host/sample/host_code.h"
#include "host/sample/sampler_private.h"
#include "host/sample/spin.h"

#define MAX_FUNCTION_BYTES (48 * KIB)

static bool push_function(struct sampler_vcpu *vcpu, const struct function *function,
			  const struct unwind_region *region)
{
	struct code_record record = { RECORD_CODE, region->object, function->address,
				      function->address + region->bias };
	uint8_t bytes[MAX_FUNCTION_BYTES];
	size_t size = MIN(function->end - function->address, sizeof(bytes));

	return paging_read(&vcpu->memory.paging, record.gva, bytes, size) &&
	       ring_push(&vcpu_state(vcpu)->ring,
			 (const struct bytes[RING_PARTS]){
				 { (const uint8_t *)&record, sizeof(record) }, { bytes, size } });
}

/*
 * Puts the bytes of the function of @leaf, which is at @gva, in the recording. The kernel patches
 * its text as it boots and frees some of it, so it is copied while it runs.
 */
static void copy_function(struct sampler_vcpu *vcpu, struct frame leaf, uint64_t gva)
{
	uint32_t file_number = vcpu->sampler->file_number;
	uint32_t tag =
		((uint32_t)leaf.address + (leaf.object + (file_number << 20)) * 0x9e3779b1U) |
		1U << 31;
	uint32_t *seen = &vcpu_state(vcpu)->seen_leaves[tag % SEEN_LEAVES];
	const struct unwind_region *region;
	const struct function *function;
	const struct code *code;

	if (*seen == tag || !(code = codemap_find(&vcpu->view, gva, &region)))
		return;
	function = symtab_function_at(code->symtab, gva - region->bias);
	if (function) {
		atomic_bool *captured =
			&code->captured[symtab_function_index(code->symtab, function)];

		if (!*captured && !push_function(vcpu, function, region))
			return;
		*captured = true;
	}
	*seen = tag;
}

/* The same for a function in which no vCPU may ever stop, so that no later sample would try. */
static void copy_function_surely(struct sampler_vcpu *vcpu, struct frame leaf, uint64_t gva)
{
	const struct ring *ring = &vcpu_state(vcpu)->ring;

	while (ring->size - (ring->head - ring->tail) < RING_MAX_RECORD)
		g_usleep(FULL_RING_WAIT_US);
	copy_function(vcpu, leaf, gva);
}

/* A user's address gets no object, since the task may have changed. */
static struct frame frame_at(struct sampler_vcpu *vcpu, uint64_t gva, uint32_t flags)
{
	const struct unwind_region *region = NULL;

	if (gva_is_kernel(gva))
		codemap_find(&vcpu->view, gva, &region);
	return (struct frame){ region ? gva - region->bias : gva,
			       region ? region->object : FRAME_NO_OBJECT,
			       flags | (gva_is_kernel(gva) ? 0 : FRAME_USER) };
}

static void enter_task(struct sample *sample, struct sampler_vcpu *vcpu, uint64_t task_gva)
{
	sample->has_task = task_read(&vcpu->memory, task_gva, &sample->task);
	codemap_view_enter(&vcpu->view, task_gva, sample->task.pid);
}

static void enter_running_task(struct sample *sample, struct sampler_vcpu *vcpu)
{
	enter_task(sample, vcpu, sampler_current_task(vcpu));
	sample->row.context = (uint8_t)task_context(&vcpu->memory, &vcpu->percpu);
	if (task_holds_cpu(&vcpu->memory, &vcpu->percpu))
		sample->row.flags |= SAMPLE_PREEMPT_OFF;
}

/* In a context switch, the stack need not be that of the current task or page table. */
static void enter_stack_owner(struct sample *sample, struct sampler_vcpu *vcpu, uint64_t stack_gva)
{
	struct codemap_view *view = &vcpu->view;
	uint64_t task_gva = task_of_stack(&vcpu->memory, &vcpu->percpu, view->task_gva, stack_gva);

	if (task_gva != view->task_gva && task_read(&vcpu->memory, task_gva, &sample->task))
		codemap_view_enter(view, task_gva, sample->task.pid);
	task_enter_memory(&vcpu->memory, view->task_gva);
}

static void unwind(struct sample *sample, struct sampler_vcpu *vcpu)
{
	struct unwind_code code = codemap_unwinder(&vcpu->view);
	struct paging *paging = &vcpu->memory.paging;
	struct unwind_stack *stack = &sample->stack;
	const struct regs *regs = vcpu->regs;
	struct sample_row *row = &sample->row;
	struct unwind_user user = { 0 };

	if (regs->user)
		unwind_user_from(&user, regs);
	else
		row->stop = (uint8_t)unwind_kernel(paging, &code, regs, stack, &user);
	initcall_restore(&vcpu_state(vcpu)->initcalls, &vcpu->view, regs, stack);
	if (row->stop == UNWIND_USER_ENTRY && user.saved_gva)
		enter_stack_owner(sample, vcpu, user.saved_gva);
	/* Frames that can never be named would only make equal stacks differ. */
	if ((regs->user || row->stop == UNWIND_USER_ENTRY) && !gva_is_kernel(user.ip) &&
	    (regs->user || unwind_knows_user(&code, user.ip)))
		row->user_stop = (uint8_t)unwind_user(paging, &code, &user, stack);
	if (stack->depth)
		copy_function(vcpu, stack->frames[0], regs->ip);
}

/* Ring 0 at a low address is firmware, the decompressor, or Linux before it moves up. */
static bool is_early(const struct sampler_vcpu *vcpu)
{
	return !vcpu->regs->user && !gva_is_kernel(vcpu->regs->ip) && vcpu->memory.kernel->banner;
}

/* Sets @leaf only in the kernel. */
static enum sample_state classify_early(const struct sampler_vcpu *vcpu, struct frame *leaf)
{
	const struct sampler *sampler = vcpu->sampler;
	uint64_t link_address;

	if (!regs_long_mode(vcpu->regs))
		return SAMPLE_FIRMWARE;
	if (!guest_find_early_code(&sampler->ram, vcpu->memory.kernel, vcpu->regs->ip,
				   &link_address))
		return sampler->codemap.core ? SAMPLE_FIRMWARE : SAMPLE_DECOMPRESSOR;
	*leaf = (struct frame){ .address = link_address, .object = sampler->codemap.kernel_object };
	return SAMPLE_KERNEL;
}

static bool is_skipped(const struct sampler_vcpu *vcpu, struct frame frame,
		       const char *const *prefixes)
{
	const struct code *code = codemap_view_code(&vcpu->view, frame.object);
	uint64_t address = frame.address - !!(frame.flags & FRAME_RETURN);
	const struct function *function = code ? symtab_function_at(code->symtab, address) : NULL;

	for (; function && *prefixes; prefixes++)
		if (g_str_has_prefix(symtab_function_name(code->symtab, function), *prefixes))
			return true;
	return false;
}

static void skip_leaves(struct unwind_stack *stack, struct sampler_vcpu *vcpu,
			const char *const *prefixes)
{
	const struct code *code;
	unsigned count = 0;

	while (count + 1 < stack->depth && is_skipped(vcpu, stack->frames[count], prefixes))
		count++;
	stack->depth -= count;
	memmove(stack->frames, stack->frames + count, stack->depth * sizeof(struct frame));
	if (count && (code = codemap_view_code(&vcpu->view, stack->frames[0].object)))
		copy_function_surely(vcpu, stack->frames[0],
				     stack->frames[0].address - 1 + code->region.bias);
}

/* Code can fall through a label into the next function, which then has no stop of its own. */
static void move_leaf(struct frame *leaf, struct sampler_vcpu *vcpu, uint64_t gva)
{
	leaf->address += gva - vcpu->regs->ip;
	if (gva != vcpu->regs->ip && leaf->object)
		copy_function_surely(vcpu, *leaf, gva);
}

static void note_irqs(struct sample *sample, const struct regs *regs)
{
	if (!(regs->flags & X86_FLAGS_IF) &&
	    (sample->row.state == SAMPLE_KERNEL || sample->row.state == SAMPLE_HALTED))
		sample->row.flags |= SAMPLE_IRQS_OFF;
}

static void capture_stack(struct sample *sample, struct sampler_vcpu *vcpu,
			  const struct capture *what)
{
	bool halted = vcpu->stop->halted && !(vcpu->has_kernel && spin_is_halted_for_lock(vcpu));
	const struct regs *regs = vcpu->regs;
	struct unwind_stack *stack = &sample->stack;
	struct sample_row *row = &sample->row;

	if (halted && (regs->flags & X86_FLAGS_IF)) {
		row->state = SAMPLE_IDLE;
		return;
	}
	if (what->task_gva) {
		enter_task(sample, vcpu, what->task_gva);
		row->context = CONTEXT_TASK;
	} else if (vcpu->has_kernel) {
		enter_running_task(sample, vcpu);
	}
	if (is_early(vcpu)) {
		row->state = (uint8_t)classify_early(vcpu, stack->frames);
		stack->depth = row->state == SAMPLE_KERNEL;
		row->stop = stack->depth ? UNWIND_NO_RULE : UNWIND_NONE;
	} else {
		row->state = regs->user ? SAMPLE_USER : halted ? SAMPLE_HALTED : SAMPLE_KERNEL;
		unwind(sample, vcpu);
	}
	note_irqs(sample, regs);
	if (what->gva && stack->depth)
		move_leaf(stack->frames, vcpu, what->gva);
	if (what->skipped)
		skip_leaves(stack, vcpu, what->skipped);
}

static void capture_caller(struct sample *sample, struct sampler_vcpu *vcpu,
			   const struct capture *what)
{
	struct unwind_code code = codemap_unwinder(&vcpu->view);
	uint64_t caller_gva;
	uint32_t flags;

	sample->row.state = SAMPLE_KERNEL;
	note_irqs(sample, vcpu->regs);
	enter_running_task(sample, vcpu);
	caller_gva = unwind_caller(&vcpu->memory.paging, &code, vcpu->regs->gpr[GPR_SP], &flags);
	sample->stack.frames[0] = frame_at(vcpu, vcpu->regs->ip, 0);
	sample->stack.frames[1] = frame_at(vcpu, caller_gva, flags);
	sample->stack.depth = 2;
}

static void capture_address(struct sample *sample, struct sampler_vcpu *vcpu,
			    const struct capture *what)
{
	struct frame leaf = frame_at(vcpu, what->gva, 0);

	sample->row.state = gva_is_kernel(what->gva) ? SAMPLE_KERNEL : SAMPLE_USER;
	sample->stack.frames[0] = leaf;
	sample->stack.depth = 1;
	if (leaf.object)
		copy_function(vcpu, leaf, what->gva);
}

static void capture_host(struct sample *sample, struct sampler_vcpu *vcpu,
			 const struct capture *what)
{
	const struct unwind_region *host = &vcpu->sampler->config.host->region;
	struct frame *frames = sample->stack.frames;

	sample->row.state = SAMPLE_VMM;
	if (vcpu->has_kernel && !vcpu->stop->runs_on) {
		enter_running_task(sample, vcpu);
		unwind(sample, vcpu);
	}
	sample_add_leaves(sample, what->host_depth + 1);
	for (unsigned i = 0; i < what->host_depth; i++)
		frames[i] = (struct frame){ what->host_frames[i] - host->bias, host->object,
					    i ? FRAME_RETURN : 0 };
	frames[what->host_depth] = (struct frame){ HOST_CODE_VMM_ADDRESS, host->object, 0 };
}

void sample_capture(struct sample *sample, struct sampler_vcpu *vcpu, const struct capture *what)
{
	static typeof(sample_capture) *const by_extent[] = {
		[CAPTURE_STACK] = capture_stack,
		[CAPTURE_CALLER] = capture_caller,
		[CAPTURE_ADDRESS] = capture_address,
		[CAPTURE_HOST] = capture_host,
	};

	by_extent[what->extent](sample, vcpu, what);
}

struct sample_place sample_locate(struct sampler_vcpu *vcpu)
{
	const struct regs *regs = vcpu->regs;
	struct sample_place place = { .state = regs->user ? SAMPLE_USER : SAMPLE_KERNEL };
	const struct symtab *symtab = vcpu->memory.kernel->symtab;
	const struct function *function;
	struct sample sample;

	sample_init(&sample, place.state);
	if (vcpu->has_kernel)
		enter_running_task(&sample, vcpu);
	if (is_early(vcpu)) {
		place.state = classify_early(vcpu, &place.frame);
	} else {
		const struct unwind_region *region;
		const struct code *code = codemap_find(&vcpu->view, regs->ip, &region);

		place.frame = (struct frame){ code ? regs->ip - region->bias : regs->ip,
					      code ? region->object : FRAME_NO_OBJECT,
					      regs->user ? FRAME_USER : 0 };
		place.is_jit = code && regs->user && region->is_jit;
		symtab = code ? code->symtab : symtab;
	}
	if (place.frame.object && (function = symtab_function_at(symtab, place.frame.address)))
		place.function = *function;
	return place;
}
