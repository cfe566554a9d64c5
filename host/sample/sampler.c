#include "host/sample/sampler.h"

#include "base/clock.h"
#include "host/sample/host_code.h"
#include "x86/insn.h"

/* All rings together take at most the first, unless that leaves each less than the last. */
#define RINGS_BUDGET (32 * MIB)
#define MAX_RING_SIZE (4 * MIB)
#define MIN_RING_SIZE (128 * KIB)

#define MAX_FUNCTION_BYTES (48 * KIB)
#define FULL_RING_WAIT_US 1000

/*
 * The low bits of a sample's time would be a third of the file. A difference that is a multiple of
 * this has two constant bytes in their place. Exact events keep them, as they make a trace.
 */
#define TIME_STEP_NS 8192

/* Each boot at a new address costs memory, and a guest must not be able to take it all. */
#define MAX_BOOTS 1000

/*
 * With a host CPU for only one vCPU at a time, nearly all samples can be of short spins. One that
 * seems to last this long is the guest's own, as in a deadlock.
 */
#define LONGEST_VAIN_SPIN_NS (2 * NS_PER_S)

static void adopt_kernel(struct sampler *sampler, const struct kernel *kernel)
{
	sampler->layouts = g_new0(struct layout, 2);
	g_ptr_array_add(sampler->all_layouts, sampler->layouts);
	layout_load(&sampler->layouts[0], kernel);
	sampler->layout = &sampler->layouts[0];
	for (unsigned i = 0; i <= sampler->vcpu_count; i++) {
		codemap_view_clear(&sampler->vcpus[i]->view);
		sampler->vcpus[i]->memory.kernel = kernel;
		sampler->vcpus[i]->percpu.known = false;
	}
}

void sampler_set_kernel(struct sampler *sampler, const struct kernel *kernel)
{
	codemap_set_kernel(&sampler->codemap, kernel);
	adopt_kernel(sampler, kernel);
}

struct sampler *sampler_new(const struct kernel *kernel, unsigned vcpus, struct file_resolver files)
{
	struct sampler *sampler = g_new0(struct sampler, 1);
	size_t ring_size = MAX_RING_SIZE;

	while (ring_size > MIN_RING_SIZE && ring_size * vcpus > RINGS_BUDGET)
		ring_size /= 2;
	codemap_init(&sampler->codemap, kernel, files);
	sampler->all_layouts = g_ptr_array_new_with_free_func(g_free);
	sampler->hang_ns = UINT64_MAX;
	sampler->vcpu_count = vcpus;
	sampler->vcpus = g_new(struct sampler_vcpu *, vcpus + 1);
	for (unsigned i = 0; i <= vcpus; i++) {
		struct sampler_vcpu *vcpu =
			g_aligned_alloc0(1, sizeof(*vcpu), _Alignof(struct sampler_vcpu));

		ring_init(&vcpu->ring, ring_size);
		vcpu->view.map = &sampler->codemap;
		vcpu->view.memory = &vcpu->memory;
		sampler->vcpus[i] = vcpu;
	}
	adopt_kernel(sampler, kernel);
	return sampler;
}

void sampler_free(struct sampler *sampler)
{
	if (!sampler)
		return;
	for (unsigned i = 0; i <= sampler->vcpu_count; i++) {
		codemap_view_clear(&sampler->vcpus[i]->view);
		ring_clear(&sampler->vcpus[i]->ring);
		g_aligned_free(sampler->vcpus[i]);
	}
	codemap_clear(&sampler->codemap);
	g_ptr_array_unref(sampler->all_layouts);
	g_free(sampler->vcpus);
	g_free(sampler);
}

void sampler_count_loss(struct sampler *sampler, unsigned vcpu, enum loss loss, uint64_t count)
{
	atomic_fetch_add_explicit(&sampler->vcpus[vcpu]->losses[loss], count, memory_order_relaxed);
}

uint64_t sampler_losses(const struct sampler *sampler, enum loss loss)
{
	uint64_t total = 0;

	for (unsigned i = 0; i < sampler->vcpu_count; i++)
		total += sampler->vcpus[i]->losses[loss];
	return total;
}

bool sampler_needs_kernel_gs(const struct sampler *sampler, unsigned vcpu, const struct regs *regs)
{
	return regs->user && !sampler->vcpus[vcpu]->percpu.known;
}

void sampler_seek_task(struct sampler *sampler, const struct calibration_task *calibration_task)
{
	if (sampler->calibrating)
		return;
	sampler->calibration_task = *calibration_task;
	sampler->calibrating = true;
}

bool sampler_give_up_task(struct sampler *sampler)
{
	return !atomic_exchange(&sampler->calibration_failed, true);
}

bool sampler_seeks_task(const struct sampler *sampler)
{
	return sampler->calibrating && !sampler->calibration_failed &&
	       sampler->layout == &sampler->layouts[0];
}

bool sampler_knows_tasks(const struct sampler *sampler)
{
	return layout_has(sampler->layout, FIELD_TASK_PID, FIELD_TASK_COMM) &&
	       sampler->layout->variables[VARIABLE_CURRENT] != LAYOUT_UNKNOWN;
}

static void calibrate(struct sampler *sampler, struct sampler_vcpu *vcpu, const struct regs *regs)
{
	LOCKED(&sampler->calibration_lock);

	if (sampler_seeks_task(sampler) &&
	    task_calibrate(&vcpu->memory, &vcpu->percpu, regs, &sampler->calibration_task,
			   &sampler->layouts[1]))
		sampler->layout = &sampler->layouts[1];
}

/* Sets the slide. Returns whether the kernel's memory is in reach. */
static bool find_kernel(struct sampler *sampler, struct guest_memory *memory,
			const struct regs *regs)
{
	struct codemap *map = &sampler->codemap;
	const struct code *core = map->core;

	memory->slide = core ? core->region.bias : 0;
	if (core && guest_is_running(memory))
		return true;
	/* A guest of our own has one kernel. Any other, as after a kexec, gets no names. */
	if ((core && !sampler->may_reboot) || (!regs->user && !gva_is_kernel(regs->ip)) ||
	    sampler->boots == MAX_BOOTS ||
	    !guest_find_slide(&memory->paging, memory->kernel, &memory->slide))
		return false;
	if (!core || memory->slide != core->region.bias) {
		codemap_set_core(map, code_of_kernel(memory->kernel, memory->slide), !core);
		sampler->boots += sampler->may_reboot;
	}
	memory->slide = map->core->region.bias;
	return paging_reach_kernel(&memory->paging, memory->kernel->data_address + memory->slide);
}

/* Points vcpu->guest at the stopped vCPU. Returns whether the memory of Linux is in reach. */
static bool enter(struct sampler *sampler, struct sampler_vcpu *vcpu, const struct regs *regs)
{
	struct guest_memory *memory = &vcpu->memory;
	bool found;

	/* The tables of the early boot are dropped as they are, and so are those of a reboot. */
	(sampler->codemap.core && !sampler->may_reboot ? paging_reenter : paging_enter)(
		&memory->paging, &sampler->ram, regs);
	codemap_view_enter(&vcpu->view, 0, 0);
	memory->layout = sampler->layout;
	found = regs_long_mode(regs) && memory->kernel->banner &&
		find_kernel(sampler, memory, regs);
	vcpu->view.unknown_kernel = !found && memory->kernel->banner;
	if (sampler->may_reboot && (regs->user || gva_is_kernel(regs->ip)))
		sampler->unknown_kernel = !found;
	else if (vcpu->view.unknown_kernel && gva_is_kernel(regs->ip))
		vcpu->percpu.known = false;
	if (!found)
		return false;
	percpu_update(&vcpu->percpu, memory, regs);
	if (sampler_seeks_task(sampler))
		calibrate(sampler, vcpu, regs);
	return true;
}

struct sampler_vcpu *sampler_enter(struct sampler *sampler, unsigned vcpu, const struct regs *regs)
{
	return enter(sampler, sampler->vcpus[vcpu], regs) ? sampler->vcpus[vcpu] : NULL;
}

void sampler_look(struct sampler *sampler, unsigned vcpu, const struct regs *regs)
{
	enter(sampler, sampler->vcpus[vcpu], regs);
}

/* The guest's clock may stand still, but a mark must come after the samples before it. */
uint64_t sampler_now_ns(struct sampler *sampler)
{
	uint64_t guest_ns;

	if (!sampler->guest_clock_ns)
		return clock_now_ns() - sampler->epoch_ns;
	guest_ns = *sampler->guest_clock_ns;
	guest_ns = MAX(guest_ns, sampler->last_ns + 1);
	sampler->last_ns = guest_ns;
	return guest_ns;
}

void sampler_push(struct sampler *sampler, unsigned index, struct sample_record *record,
		  unsigned depth, struct trigger trigger)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];
	struct sample *sample = &record->sample;
	uint32_t events = trigger.events;

	record->fields_size = (uint16_t)vcpu->fields.size;
	vcpu->fields.size = 0;
	if (sampler->let_go && *sampler->let_go)
		return sampler_count_loss(sampler, index, LOSS_LET_GO, 1);
	if (sample->state != SAMPLE_USER)
		events &= ~sampler->user_only_events;
	if (sample->state != SAMPLE_KERNEL)
		events &= ~sampler->kernel_only_events;
	sample->time_ns = sample->time_ns ?: sampler_now_ns(sampler);
	if (!sampler->exact_events)
		sample->time_ns = align_up(sample->time_ns, TIME_STEP_NS);
	sample->period = trigger.period;
	if (index < sampler->vcpu_count)
		sample->vcpu = (uint16_t)index;
	sample->generation =
		atomic_load_explicit(&sampler->codemap.generation, memory_order_relaxed);
	for (; events; events &= events - 1) {
		sample->event = (uint8_t)__builtin_ctz(events);
		vcpu->record = *record;
		while (!ring_push(
			&vcpu->ring,
			(struct bytes){
				(const uint8_t *)vcpu + offsetof(struct sampler_vcpu, record),
				sizeof(*record) + align_up(record->fields_size, sizeof(uint64_t)) },
			(struct bytes){ (const uint8_t *)vcpu->stack.frames,
					depth * sizeof(struct frame) })) {
			if (!(sampler->exact_events >> sample->event & 1)) {
				sampler_count_loss(sampler, index, LOSS_RING_FULL, 1);
				break;
			}
			g_usleep(FULL_RING_WAIT_US);
		}
	}
}

static bool push_function(struct sampler_vcpu *vcpu, const struct function *function,
			  const struct unwind_region *region)
{
	struct code_record record = { RECORD_CODE, region->object, function->address,
				      function->address + region->bias };
	uint8_t bytes[MAX_FUNCTION_BYTES];
	size_t size = MIN(function->end - function->address, sizeof(bytes));

	return paging_read(&vcpu->memory.paging, record.gva, bytes, size) &&
	       ring_push(&vcpu->ring, (struct bytes){ (const uint8_t *)&record, sizeof(record) },
			 (struct bytes){ bytes, size });
}

/* The kernel patches its text as it boots and frees some of it, so it is copied while it runs. */
static void capture_function(struct sampler_vcpu *vcpu, uint64_t gva)
{
	const struct frame *leaf = &vcpu->stack.frames[0];
	uint32_t tag = ((uint32_t)leaf->address +
			(leaf->object + (vcpu->file_number << 20)) * 0x9e3779b1U) |
		       1U << 31;
	uint32_t *seen = &vcpu->seen_leaves[tag % SAMPLER_SEEN_LEAVES];
	const struct unwind_region *region;
	const struct function *function;
	const struct code *code;

	if (!vcpu->stack.depth || *seen == tag || !(code = codemap_find(&vcpu->view, gva, &region)))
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

static void read_task(struct sampler_vcpu *vcpu, struct sample_record *record)
{
	uint64_t task_gva = task_current(&vcpu->memory, &vcpu->percpu);

	record->has_task = task_read(&vcpu->memory, task_gva, &record->task);
	record->sample.context = (uint8_t)task_context(&vcpu->memory, &vcpu->percpu);
	if (task_holds_cpu(&vcpu->memory, &vcpu->percpu))
		record->sample.flags |= SAMPLE_PREEMPT_OFF;
	codemap_view_enter(&vcpu->view, task_gva, record->task.pid);
}

/* In a context switch, the stack need not be that of the current task or page table. */
static void enter_owner(struct sampler_vcpu *vcpu, uint64_t stack_gva, struct sample_record *record)
{
	struct codemap_view *view = &vcpu->view;
	uint64_t task_gva = task_of_stack(&vcpu->memory, &vcpu->percpu, view->task_gva, stack_gva);

	if (task_gva != view->task_gva && task_read(&vcpu->memory, task_gva, &record->task))
		codemap_view_enter(view, task_gva, record->task.pid);
	task_enter_memory(&vcpu->memory, view->task_gva);
}

static void unwind(struct sampler_vcpu *vcpu, const struct regs *regs, struct sample_record *record)
{
	struct sample *sample = &record->sample;
	struct unwind_code code = codemap_unwinder(&vcpu->view);
	struct paging *paging = &vcpu->memory.paging;
	struct unwind_user user = { 0 };

	if (regs->user)
		unwind_user_from(&user, regs);
	else
		sample->stop = (uint8_t)unwind_kernel(paging, &code, regs, &vcpu->stack, &user);
	initcall_restore(&vcpu->initcalls, &vcpu->view, regs, &vcpu->stack);
	if (sample->stop == UNWIND_USER_ENTRY && user.saved_gva)
		enter_owner(vcpu, user.saved_gva, record);
	/* Frames that can never be named would only make equal stacks differ. */
	if ((regs->user || sample->stop == UNWIND_USER_ENTRY) && !gva_is_kernel(user.ip) &&
	    (regs->user || unwind_knows_user(&code, user.ip)))
		sample->user_stop = (uint8_t)unwind_user(paging, &code, &user, &vcpu->stack);
	capture_function(vcpu, regs->ip);
}

/* Ring 0 at a low address: firmware, the decompressor, or the kernel before it moves up. */
static enum sample_state classify_early(struct sampler *sampler, struct sampler_vcpu *vcpu,
					const struct regs *regs, struct sample *sample)
{
	const struct code *core = sampler->codemap.core;
	uint64_t link_address;

	if (!regs_long_mode(regs))
		return SAMPLE_FIRMWARE;
	if (!guest_find_early_code(&sampler->ram, vcpu->memory.kernel, regs->ip, &link_address))
		return core ? SAMPLE_FIRMWARE : SAMPLE_DECOMPRESSOR;
	vcpu->stack.frames[vcpu->stack.depth++] = (struct frame){
		.address = link_address,
		.object = sampler->codemap.kernel_object,
	};
	sample->stop = UNWIND_NO_RULE;
	return SAMPLE_KERNEL;
}

static const char *kernel_function_at(const struct sampler *sampler, uint64_t link_address)
{
	const struct code *core = sampler->codemap.core;
	const struct function *function =
		core ? symtab_function_at(core->symtab, link_address) : NULL;

	return function ? symtab_function_name(core->symtab, function) : "";
}

/* udelay() and an idle CPU that polls wait for no other CPU. */
static bool waits_for_time(const char *function)
{
	return g_str_has_prefix(function, "delay_") || strcmp(function, "poll_idle") == 0;
}

/* With KVM's help, a spinlock's waiter halts in kvm_wait(), or in a leaf that this calls. */
static bool waits_for_lock(const struct sampler *sampler, struct sampler_vcpu *vcpu,
			   const struct regs *regs)
{
	struct guest_memory *memory = &vcpu->memory;
	uint64_t sp = regs->gpr[GPR_SP], slot = sp + (regs->gpr[GPR_BP] == sp ? sizeof(sp) : 0);
	const uint64_t places[] = { regs->ip, paging_u64(&memory->paging, slot) };

	for (size_t i = 0; i < G_N_ELEMENTS(places); i++)
		if (strcmp(kernel_function_at(sampler, places[i] - 1 - memory->slide),
			   "kvm_wait") == 0)
			return true;
	return false;
}

bool sampler_spins_in_vain(struct sampler *sampler, unsigned index, const struct regs *regs,
			   bool another_waits)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];
	uint64_t now_ns;

	if ((!another_waits && !vcpu->spin.sp) || regs->user || !enter(sampler, vcpu, regs) ||
	    !(insn_is_near_pause(&vcpu->memory.paging, regs->ip) ||
	      waits_for_lock(sampler, vcpu, regs)) ||
	    waits_for_time(kernel_function_at(sampler, regs->ip - vcpu->memory.slide))) {
		vcpu->spin.sp = 0;
		return false;
	}
	now_ns = clock_now_ns();
	if (vcpu->spin.sp != regs->gpr[GPR_SP])
		vcpu->spin.since_ns = now_ns;
	vcpu->spin.sp = regs->gpr[GPR_SP];
	return another_waits && now_ns - vcpu->spin.since_ns < LONGEST_VAIN_SPIN_NS &&
	       now_ns < sampler->hang_ns;
}

/* Linux parks a CPU that it takes offline in hlt_play_dead(), or in one of its like. */
static bool is_offline(const struct sampler *sampler, const struct unwind_stack *stack)
{
	const struct code *core = sampler->codemap.core;

	for (const struct frame *frame = stack->frames; frame < stack->frames + stack->depth;
	     frame++)
		if (core && frame->object == core->region.object &&
		    strstr(kernel_function_at(sampler, frame->address - 1), "play_dead"))
			return true;
	return false;
}

unsigned sampler_describe(struct sampler *sampler, unsigned index, const struct regs *regs,
			  bool halted, struct sample_record *record)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];
	struct sample *sample = &record->sample;
	bool irqs_off = !(regs->flags & X86_FLAGS_IF), entered = enter(sampler, vcpu, regs);

	halted = halted && !(entered && waits_for_lock(sampler, vcpu, regs));
	*record = (struct sample_record){ .kind = RECORD_SAMPLE, .sample.state = SAMPLE_IDLE };
	vcpu->stack.depth = 0;
	if (halted && !irqs_off)
		return 0;
	if (entered)
		read_task(vcpu, record);
	if (regs->user || gva_is_kernel(regs->ip) || !vcpu->memory.kernel->banner) {
		sample->state = regs->user ? SAMPLE_USER : halted ? SAMPLE_HALTED : SAMPLE_KERNEL;
		unwind(vcpu, regs, record);
	} else {
		sample->state = (uint8_t)classify_early(sampler, vcpu, regs, sample);
	}
	if (irqs_off && (sample->state == SAMPLE_KERNEL || sample->state == SAMPLE_HALTED))
		sample->flags |= SAMPLE_IRQS_OFF;
	if (!sampler->leaves_only)
		return vcpu->stack.depth;
	sample->stop = sample->user_stop = UNWIND_NONE;
	return MIN(vcpu->stack.depth, 1);
}

void sampler_take(struct sampler *sampler, unsigned vcpu, const struct regs *regs, bool halted,
		  struct trigger trigger)
{
	struct sample_record record;
	unsigned depth = sampler_describe(sampler, vcpu, regs, halted, &record);

	if (record.sample.state != SAMPLE_HALTED ||
	    !is_offline(sampler, &sampler->vcpus[vcpu]->stack))
		sampler_push(sampler, vcpu, &record, depth, trigger);
}

static void begin_exact(struct sampler_vcpu *vcpu, const struct regs *regs,
			struct sample_record *record)
{
	*record = (struct sample_record){
		.kind = RECORD_SAMPLE,
		.sample.state = regs->user ? SAMPLE_USER : SAMPLE_KERNEL,
		.sample.flags = regs->user || (regs->flags & X86_FLAGS_IF) ? 0 : SAMPLE_IRQS_OFF,
	};
	vcpu->stack.depth = 0;
	read_task(vcpu, record);
}

void sampler_take_exact(struct sampler *sampler, unsigned index, const struct regs *regs,
			struct trigger trigger)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];
	struct sample_record record;

	begin_exact(vcpu, regs, &record);
	unwind(vcpu, regs, &record);
	sampler_push(sampler, index, &record, vcpu->stack.depth, trigger);
}

void sampler_take_sleeper(struct sampler *sampler, uint64_t task_gva, const struct sleeper *sleeper,
			  struct trigger trigger)
{
	struct sampler_vcpu *spare = sampler_enter(sampler, sampler->vcpu_count, &sleeper->regs);
	struct sample_record record = {
		.kind = RECORD_SAMPLE,
		.sample = { .state = SAMPLE_KERNEL,
			    .context = CONTEXT_TASK,
			    .flags = SAMPLE_IRQS_OFF,
			    .vcpu = (uint16_t)MIN(sleeper->cpu, sampler->vcpu_count - 1) },
	};

	if (!spare)
		return sampler_count_loss(sampler, 0, LOSS_PROBE, 1);
	record.has_task = task_read(&spare->memory, task_gva, &record.task);
	codemap_view_enter(&spare->view, task_gva, record.task.pid);
	spare->stack.depth = 0;
	unwind(spare, &sleeper->regs, &record);
	sampler_push(sampler, sampler->vcpu_count, &record, spare->stack.depth, trigger);
}

static struct frame frame_at(struct sampler_vcpu *vcpu, uint64_t gva, uint32_t flags)
{
	const struct unwind_region *region = NULL;

	if (gva_is_kernel(gva))
		codemap_find(&vcpu->view, gva, &region);
	return (struct frame){ region ? gva - region->bias : gva,
			       region ? region->object : FRAME_NO_OBJECT,
			       flags | (gva_is_kernel(gva) ? 0 : FRAME_USER) };
}

void sampler_take_call(struct sampler *sampler, unsigned index, const struct regs *regs,
		       struct trigger trigger)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];
	struct unwind_code code = codemap_unwinder(&vcpu->view);
	struct sample_record record;
	uint64_t caller_gva;
	uint32_t flags;

	begin_exact(vcpu, regs, &record);
	caller_gva = unwind_caller(&vcpu->memory.paging, &code, regs->gpr[GPR_SP], &flags);
	vcpu->stack.frames[0] = frame_at(vcpu, regs->ip, 0);
	vcpu->stack.frames[1] = frame_at(vcpu, caller_gva, flags);
	sampler_push(sampler, index, &record, 2, trigger);
}

static void take_address(struct sampler *sampler, unsigned index, const struct regs *regs,
			 uint64_t gva, enum unwind_stop stop, struct trigger trigger)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];
	struct sample_record record = { .kind = RECORD_SAMPLE };
	bool kernel = gva_is_kernel(gva);

	enter(sampler, vcpu, regs);
	/* The task may have changed since, so a user address is not named. */
	vcpu->stack.frames[0] = frame_at(vcpu, gva, 0);
	record.sample.state = kernel ? SAMPLE_KERNEL : SAMPLE_USER;
	record.sample.stop = (uint8_t)(kernel ? stop : UNWIND_NONE);
	vcpu->stack.depth = 1;
	if (vcpu->stack.frames[0].object)
		capture_function(vcpu, gva);
	sampler_push(sampler, index, &record, 1, trigger);
}

void sampler_take_late(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
		       uint64_t gva, struct trigger trigger)
{
	sampler_count_loss(sampler, vcpu, LOSS_LATE, 1);
	take_address(sampler, vcpu, regs, gva, UNWIND_LATE, trigger);
}

void sampler_take_address(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
			  uint64_t gva, struct trigger trigger)
{
	take_address(sampler, vcpu, regs, gva, UNWIND_NONE, trigger);
}

struct sample_place sampler_locate(struct sampler *sampler, unsigned index, const struct regs *regs)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];
	struct sample_place place = { .state = regs->user ? SAMPLE_USER : SAMPLE_KERNEL };
	const struct symtab *symtab = vcpu->memory.kernel->symtab;
	struct sample_record record = { 0 };
	const struct function *function;

	if (enter(sampler, vcpu, regs))
		read_task(vcpu, &record);
	if (!regs->user && !gva_is_kernel(regs->ip) && vcpu->memory.kernel->banner) {
		vcpu->stack.depth = 0;
		place.state = classify_early(sampler, vcpu, regs, &record.sample);
		if (vcpu->stack.depth)
			place.frame = vcpu->stack.frames[0];
	} else {
		const struct unwind_region *region;
		const struct code *code = codemap_find(&vcpu->view, regs->ip, &region);

		place.frame = (struct frame){ code ? regs->ip - region->bias : regs->ip,
					      code ? region->object : FRAME_NO_OBJECT,
					      regs->user ? FRAME_USER : 0 };
		symtab = code ? code->symtab : symtab;
	}
	if (place.frame.object && (function = symtab_function_at(symtab, place.frame.address)))
		place.function = *function;
	return place;
}

void sampler_keep_code(struct sampler *sampler, unsigned index, uint64_t gva)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];

	/* No later sample would try again. */
	while (vcpu->ring.size - (vcpu->ring.head - vcpu->ring.tail) < RING_MAX_RECORD)
		g_usleep(FULL_RING_WAIT_US);
	vcpu->stack.frames[0] = frame_at(vcpu, gva, 0);
	vcpu->stack.depth = 1;
	capture_function(vcpu, gva);
}

void sampler_take_in_host(struct sampler *sampler, unsigned index, const struct regs *regs,
			  const uint64_t *host_frames, unsigned host_depth, struct trigger trigger)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];
	struct sample_record record = { .kind = RECORD_SAMPLE, .sample.state = SAMPLE_VMM };
	const struct unwind_region *host = &sampler->host->region;
	struct frame *frames = vcpu->stack.frames;
	unsigned depth;

	vcpu->stack.depth = 0;
	if (regs && enter(sampler, vcpu, regs)) {
		read_task(vcpu, &record);
		unwind(vcpu, regs, &record);
	}
	depth = MIN(vcpu->stack.depth, UNWIND_MAX_FRAMES - host_depth - 1);
	memmove(frames + host_depth + 1, frames, depth * sizeof(*frames));
	for (unsigned i = 0; i < host_depth; i++)
		frames[i] = (struct frame){ host_frames[i] - host->bias, host->object,
					    i ? FRAME_RETURN : 0 };
	frames[host_depth] = (struct frame){ HOST_CODE_VMM_ADDRESS, host->object, 0 };
	sampler_push(sampler, index, &record, sampler->leaves_only ? 1 : host_depth + 1 + depth,
		     trigger);
}

void sampler_take_state(struct sampler *sampler, unsigned index, enum sample_state state,
			struct trigger trigger)
{
	struct sample_record record = { .kind = RECORD_SAMPLE, .sample.state = (uint8_t)state };

	sampler_push(sampler, index, &record, 0, trigger);
}
