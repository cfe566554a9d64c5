#include "host/record/sampler.h"

#include "host/profile/clock.h"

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

static void adopt_kernel(struct sampler *sampler, const struct kernel *kernel)
{
	sampler->layouts = g_new0(struct layout, 2);
	g_ptr_array_add(sampler->all_layouts, sampler->layouts);
	layout_load(&sampler->layouts[0], kernel);
	sampler->layout = &sampler->layouts[0];
	for (unsigned i = 0; i < sampler->vcpu_count; i++) {
		codemap_view_clear(&sampler->vcpus[i]->view);
		sampler->vcpus[i]->guest.kernel = kernel;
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
	sampler->vcpu_count = vcpus;
	sampler->vcpus = g_new(struct sampler_vcpu *, vcpus);
	for (unsigned i = 0; i < vcpus; i++) {
		struct sampler_vcpu *vcpu =
			g_aligned_alloc0(1, sizeof(*vcpu), _Alignof(struct sampler_vcpu));

		ring_init(&vcpu->ring, ring_size);
		vcpu->view.map = &sampler->codemap;
		vcpu->view.guest = &vcpu->guest;
		sampler->vcpus[i] = vcpu;
	}
	adopt_kernel(sampler, kernel);
	return sampler;
}

void sampler_free(struct sampler *sampler)
{
	if (!sampler)
		return;
	for (unsigned i = 0; i < sampler->vcpu_count; i++) {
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

void sampler_seek_task(struct sampler *sampler, const struct beacon *beacon)
{
	if (sampler->beacon_lit)
		return;
	sampler->beacon = *beacon;
	sampler->beacon_lit = true;
}

bool sampler_give_up_task(struct sampler *sampler)
{
	return !atomic_exchange(&sampler->beacon_lost, true);
}

bool sampler_seeks_task(const struct sampler *sampler)
{
	return sampler->beacon_lit && !sampler->beacon_lost &&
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

	if (sampler_seeks_task(sampler) && task_calibrate(&vcpu->guest, &vcpu->percpu, regs,
							  &sampler->beacon, &sampler->layouts[1]))
		sampler->layout = &sampler->layouts[1];
}

/* Sets the slide. Returns whether the kernel's memory is in reach. */
static bool find_kernel(struct sampler *sampler, struct guest *guest, const struct regs *regs)
{
	struct codemap *map = &sampler->codemap;
	const struct code *core = map->core;

	guest->slide = core ? core->region.bias : 0;
	if (core && sampler->may_reboot && guest_is_running(guest))
		return true;
	if (!core || sampler->may_reboot) {
		if ((!regs->user && !gva_is_kernel(regs->ip)) || sampler->boots == MAX_BOOTS ||
		    !guest_find_slide(&guest->paging, guest->kernel, &guest->slide))
			return false;
		if (!core || guest->slide != core->region.bias) {
			codemap_set_core(map, code_of_kernel(guest->kernel, guest->slide), !core);
			sampler->boots += sampler->may_reboot;
		}
		guest->slide = map->core->region.bias;
	}
	return paging_reach_kernel(&guest->paging, guest->kernel->data_address + guest->slide);
}

/* Points vcpu->guest at the stopped vCPU. Returns whether the memory of Linux is in reach. */
static bool enter(struct sampler *sampler, struct sampler_vcpu *vcpu, const struct regs *regs)
{
	struct guest *guest = &vcpu->guest;
	bool found;

	paging_enter(&guest->paging, &sampler->ram, regs);
	codemap_view_enter(&vcpu->view, 0, 0);
	guest->layout = sampler->layout;
	found = regs_long_mode(regs) && guest->kernel->banner && find_kernel(sampler, guest, regs);
	vcpu->view.adrift = !found && sampler->may_reboot && guest->kernel->banner;
	if (sampler->may_reboot && (regs->user || gva_is_kernel(regs->ip)))
		sampler->adrift = !found;
	if (!found)
		return false;
	percpu_update(&vcpu->percpu, guest, regs);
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

static void push(struct sampler *sampler, unsigned index, struct sample_record *record,
		 unsigned depth, struct trigger trigger)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];
	struct sample *sample = &record->sample;
	uint32_t events = trigger.events;

	if (sample->state != SAMPLE_USER)
		events &= ~sampler->user_only_events;
	if (sample->state != SAMPLE_KERNEL)
		events &= ~sampler->kernel_only_events;
	sample->time_ns = clock_now_ns() - sampler->epoch_ns;
	if (!sampler->exact_events)
		sample->time_ns = align_up(sample->time_ns, TIME_STEP_NS);
	sample->period = trigger.period;
	sample->vcpu = (uint16_t)index;
	sample->generation =
		atomic_load_explicit(&sampler->codemap.generation, memory_order_relaxed);
	for (; events; events &= events - 1) {
		sample->event = (uint8_t)__builtin_ctz(events);
		while (!ring_push(&vcpu->ring,
				  (struct bytes){ (const uint8_t *)record,
						  sizeof(*record) + record->details_size },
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

	return paging_read(&vcpu->guest.paging, record.gva, bytes, size) &&
	       ring_push(&vcpu->ring, (struct bytes){ (const uint8_t *)&record, sizeof(record) },
			 (struct bytes){ bytes, size });
}

/* The kernel patches its text as it boots and frees some of it, so it is copied while it runs. */
static void capture_function(struct sampler_vcpu *vcpu, uint64_t gva)
{
	const struct frame *leaf = &vcpu->stack.frames[0];
	uint32_t tag = ((uint32_t)leaf->address + leaf->object * 0x9e3779b1U) | 1U << 31;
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
	uint64_t task_gva = task_current(&vcpu->guest, &vcpu->percpu);

	record->has_task = task_read(&vcpu->guest, task_gva, &record->task);
	record->sample.context = (uint8_t)task_context(&vcpu->guest, &vcpu->percpu);
	codemap_view_enter(&vcpu->view, task_gva, record->task.pid);
}

static void unwind(struct sampler_vcpu *vcpu, const struct regs *regs, struct sample *sample)
{
	struct unwind_user user = { regs->ip, regs->gpr[GPR_SP], regs->gpr[GPR_BP] };
	struct unwind_code code = codemap_unwinder(&vcpu->view);
	struct paging *paging = &vcpu->guest.paging;

	if (!regs->user)
		sample->stop = (uint8_t)unwind_kernel(paging, &code, regs, &vcpu->stack, &user);
	/* Frames that can never be named would only make equal stacks differ. */
	if ((regs->user || sample->stop == UNWIND_USER_ENTRY) && !gva_is_kernel(user.ip) &&
	    (regs->user || code.region(code.context, user.ip)))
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
	if (!guest_find_early_code(&sampler->ram, vcpu->guest.kernel, regs->ip, &link_address))
		return core ? SAMPLE_FIRMWARE : SAMPLE_DECOMPRESSOR;
	vcpu->stack.frames[vcpu->stack.depth++] = (struct frame){
		.address = link_address,
		.object = sampler->codemap.kernel_object,
	};
	sample->stop = UNWIND_NO_RULE;
	return SAMPLE_KERNEL;
}

void sampler_take(struct sampler *sampler, unsigned index, const struct regs *regs, bool halted,
		  struct trigger trigger)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];
	struct sample_record record = { .kind = RECORD_SAMPLE };
	struct sample *sample = &record.sample;
	bool irqs_off = !(regs->flags & X86_FLAGS_IF);

	if (halted && !irqs_off)
		return sampler_take_state(sampler, index, SAMPLE_IDLE, trigger);
	vcpu->stack.depth = 0;
	if (enter(sampler, vcpu, regs))
		read_task(vcpu, &record);
	if (regs->user || gva_is_kernel(regs->ip) || !vcpu->guest.kernel->banner) {
		sample->state = regs->user ? SAMPLE_USER : halted ? SAMPLE_HALTED : SAMPLE_KERNEL;
		unwind(vcpu, regs, sample);
	} else {
		sample->state = (uint8_t)classify_early(sampler, vcpu, regs, sample);
	}
	if (irqs_off && (sample->state == SAMPLE_KERNEL || sample->state == SAMPLE_HALTED))
		sample->flags |= SAMPLE_IRQS_OFF;
	if (sampler->leaves_only)
		sample->stop = sample->user_stop = UNWIND_NONE;
	push(sampler, index, &record,
	     sampler->leaves_only ? MIN(vcpu->stack.depth, 1) : vcpu->stack.depth, trigger);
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
			struct trigger trigger, const char *details)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];
	struct {
		struct sample_record record;
		char details[SAMPLER_MAX_DETAILS];
	} whole;

	begin_exact(vcpu, regs, &whole.record);
	if (details) {
		size_t length = MIN(strlen(details), sizeof(whole.details) - 1);

		whole.record.details_size = (uint16_t)align_up(length + 1, sizeof(uint64_t));
		memset(mempcpy(whole.details, details, length), 0,
		       whole.record.details_size - length);
	}
	unwind(vcpu, regs, &whole.record.sample);
	push(sampler, index, &whole.record, vcpu->stack.depth, trigger);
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
	struct sample_record record;

	begin_exact(vcpu, regs, &record);
	vcpu->stack.frames[0] = frame_at(vcpu, regs->ip, 0);
	vcpu->stack.frames[1] =
		frame_at(vcpu, paging_u64(&vcpu->guest.paging, regs->gpr[GPR_SP]), FRAME_RETURN);
	push(sampler, index, &record, 2, trigger);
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
	push(sampler, index, &record, 1, trigger);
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
	struct sample_record record = { 0 };
	const struct unwind_region *region;

	if (enter(sampler, vcpu, regs))
		read_task(vcpu, &record);
	if (!regs->user && !gva_is_kernel(regs->ip) && vcpu->guest.kernel->banner) {
		vcpu->stack.depth = 0;
		place.state = classify_early(sampler, vcpu, regs, &record.sample);
		if (vcpu->stack.depth)
			place.frame = vcpu->stack.frames[0];
		return place;
	}
	codemap_find(&vcpu->view, regs->ip, &region);
	place.frame = (struct frame){ region ? regs->ip - region->bias : regs->ip,
				      region ? region->object : FRAME_NO_OBJECT,
				      regs->user ? FRAME_USER : 0 };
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

void sampler_take_place(struct sampler *sampler, unsigned index, const struct sample_place *place,
			struct trigger trigger)
{
	struct sample_record record = { .kind = RECORD_SAMPLE,
					.sample.state = (uint8_t)place->state };

	sampler->vcpus[index]->stack.frames[0] = place->frame;
	push(sampler, index, &record, place->state == SAMPLE_KERNEL || place->state == SAMPLE_USER,
	     trigger);
}

void sampler_take_state(struct sampler *sampler, unsigned index, enum sample_state state,
			struct trigger trigger)
{
	struct sample_record record = { .kind = RECORD_SAMPLE, .sample.state = (uint8_t)state };

	push(sampler, index, &record, 0, trigger);
}
