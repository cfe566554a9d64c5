#include "host/sample/sampler_private.h"

/* All rings together take at most the first, unless that leaves each less than the last. */
#define MAX_RINGS_SIZE (32 * MIB)
#define MAX_RING_SIZE (4 * MIB)
#define MIN_RING_SIZE (128 * KIB)

/* Each boot at a new address costs memory, and a guest must not be able to take it all. */
#define MAX_BOOTS 1000

static void adopt_kernel(struct sampler *sampler, const struct kernel *kernel)
{
	sampler->config.kernel = kernel;
	sampler->layouts = g_new0(struct layout, 2);
	g_ptr_array_add(sampler->all_layouts, sampler->layouts);
	layout_load(&sampler->layouts[0], kernel);
	sampler->layout = &sampler->layouts[0];
	for (unsigned i = 0; i <= sampler->config.vcpus; i++) {
		struct sampler_vcpu *vcpu = sampler_vcpu(sampler, i);

		codemap_view_clear(&vcpu->view);
		vcpu->memory.kernel = kernel;
		vcpu->percpu.known = false;
	}
}

void sampler_set_kernel(struct sampler *sampler, const struct kernel *kernel)
{
	codemap_set_kernel(&sampler->codemap, kernel);
	adopt_kernel(sampler, kernel);
}

struct sampler *sampler_new(const struct sampler_config *config)
{
	struct sampler *sampler = g_aligned_alloc0(1, sizeof(*sampler), _Alignof(struct sampler));
	size_t ring_size = MAX_RING_SIZE;

	while (ring_size > MIN_RING_SIZE && ring_size * config->vcpus > MAX_RINGS_SIZE)
		ring_size /= 2;
	sampler->config = *config;
	codemap_init(&sampler->codemap, config->kernel, config->files, config->supplied);
	if (config->host)
		codemap_add_outside(&sampler->codemap, config->host);
	sampler->all_layouts = g_ptr_array_new_with_free_func(g_free);
	sampler->timeout_host_ns = NEVER;
	sampler->states = g_new(struct vcpu_state *, config->vcpus + 1);
	for (unsigned i = 0; i <= config->vcpus; i++) {
		struct vcpu_state *state = sampler->states[i] =
			g_aligned_alloc0(1, sizeof(*state), _Alignof(struct vcpu_state));

		ring_init(&state->ring, ring_size);
		state->vcpu.sampler = sampler;
		state->vcpu.index = i;
		state->vcpu.view.map = &sampler->codemap;
		state->vcpu.view.memory = &state->vcpu.memory;
	}
	adopt_kernel(sampler, config->kernel);
	return sampler;
}

void sampler_free(struct sampler *sampler)
{
	if (!sampler)
		return;
	for (unsigned i = 0; i <= sampler->config.vcpus; i++) {
		codemap_view_clear(&sampler->states[i]->vcpu.view);
		ring_clear(&sampler->states[i]->ring);
		g_aligned_free(sampler->states[i]);
	}
	codemap_clear(&sampler->codemap);
	g_ptr_array_unref(sampler->all_layouts);
	g_strfreev((char **)sampler->config.search.places);
	g_free(sampler->states);
	g_aligned_free(sampler);
}

const struct sampler_config *sampler_config(const struct sampler *sampler)
{
	return &sampler->config;
}

const struct layout *sampler_layout(const struct sampler *sampler)
{
	return sampler->layout;
}

struct codemap *sampler_codemap(struct sampler *sampler)
{
	return &sampler->codemap;
}

void sampler_set_ram(struct sampler *sampler, struct guest_ram ram)
{
	sampler->ram = ram;
}

const struct guest_ram *sampler_ram(const struct sampler *sampler)
{
	return &sampler->ram;
}

bool sampler_saw_unknown_kernel(const struct sampler *sampler)
{
	return sampler->saw_unknown_kernel;
}

struct sampler_vcpu *sampler_vcpu(const struct sampler *sampler, unsigned index)
{
	return &sampler->states[index]->vcpu;
}

struct sampler_vcpu *sampler_spare_vcpu(const struct sampler *sampler)
{
	return sampler_vcpu(sampler, sampler->config.vcpus);
}

bool sampler_needs_kernel_gs(const struct sampler *sampler, const struct vcpu_stop *stop)
{
	return stop->regs.user && !sampler_vcpu(sampler, stop->vcpu)->percpu.known;
}

struct guest_time sampler_now(const struct sampler *sampler)
{
	return guest_clock_stamp(sampler->config.clock);
}

struct ring *sampler_ring(struct sampler_vcpu *vcpu)
{
	return &vcpu_state(vcpu)->ring;
}

void sampler_count_loss(struct sampler_vcpu *vcpu, enum loss loss, uint64_t count)
{
	atomic_fetch_add_explicit(&vcpu_state(vcpu)->losses[loss], count, memory_order_relaxed);
}

uint64_t sampler_losses(const struct sampler *sampler, enum loss loss)
{
	uint64_t total = 0;

	for (unsigned i = 0; i <= sampler->config.vcpus; i++)
		total += sampler->states[i]->losses[loss];
	return total;
}

void sampler_reset(struct sampler *sampler)
{
	for (unsigned i = 0; i < FORMAT_MAX_EVENTS; i++)
		sampler->hits[i] = 0;
}

void sampler_expect_timeout(struct sampler *sampler, uint64_t host_ns)
{
	sampler->timeout_host_ns = host_ns;
}

void sampler_begin_last_look(struct sampler *sampler)
{
	sampler->at_last_look = true;
}

bool sampler_is_at_last_look(const struct sampler *sampler)
{
	return sampler->at_last_look;
}

void sampler_calibrate(struct sampler *sampler, const struct calibration_task *task)
{
	if (sampler->calibration_began)
		return;
	sampler->calibration_task = *task;
	sampler->calibration_began = true;
}

bool sampler_give_up_calibration(struct sampler *sampler)
{
	return !atomic_exchange(&sampler->calibration_failed, true);
}

bool sampler_is_calibrating(const struct sampler *sampler)
{
	return sampler->calibration_began && !sampler->calibration_failed &&
	       sampler->layout == &sampler->layouts[0];
}

bool sampler_knows_tasks(const struct sampler *sampler)
{
	return layout_has(sampler->layout, FIELD_TASK_PID, FIELD_TASK_COMM) &&
	       sampler->layout->variables[VARIABLE_CURRENT] != LAYOUT_UNKNOWN;
}

static void calibrate(struct sampler *sampler, struct sampler_vcpu *vcpu)
{
	LOCKED(&sampler->calibration_lock);

	if (sampler_is_calibrating(sampler) &&
	    task_calibrate(&vcpu->memory, &vcpu->percpu, vcpu->regs, &sampler->calibration_task,
			   &sampler->layouts[1]))
		sampler->layout = &sampler->layouts[1];
}

/* Sets the slide. Returns whether the kernel's memory is in reach. */
static bool find_kernel(struct sampler *sampler, struct guest_memory *memory,
			const struct regs *regs)
{
	struct codemap *map = &sampler->codemap;
	const struct code *core = map->core;
	bool may_reboot = sampler->config.may_reboot;

	memory->slide = core ? core->region.bias : 0;
	if (core && guest_is_running(memory))
		return true;
	/* A guest that cannot reboot has one kernel. Any other, as after a kexec, gets no names. */
	if ((core && !may_reboot) || (!regs->user && !gva_is_kernel(regs->ip)) ||
	    sampler->boots == MAX_BOOTS ||
	    !guest_find_slide(&memory->paging, memory->kernel, &memory->slide))
		return false;
	if (!core || memory->slide != core->region.bias) {
		codemap_set_core(map, code_of_kernel(memory->kernel, memory->slide), !core);
		sampler->boots += may_reboot;
	}
	memory->slide = map->core->region.bias;
	return paging_reach_kernel(&memory->paging, memory->kernel->data_address + memory->slide);
}

struct sampler_vcpu *sampler_enter(struct sampler *sampler, const struct vcpu_stop *stop)
{
	struct sampler_vcpu *vcpu = sampler_vcpu(sampler, stop->vcpu);
	struct guest_memory *memory = &vcpu->memory;
	const struct regs *regs = &stop->regs;
	bool may_reboot = sampler->config.may_reboot;

	vcpu->stop = stop;
	vcpu->regs = regs;
	vcpu->has_kernel = false;
	if (stop->in_nested_guest)
		return vcpu;
	/* Early boot and a reboot drop page tables without clearing them, so none is cached. */
	(sampler->codemap.core && !may_reboot ? paging_reenter : paging_enter)(&memory->paging,
									       &sampler->ram, regs);
	codemap_view_enter(&vcpu->view, 0, 0);
	memory->layout = sampler->layout;
	vcpu->has_kernel = regs_long_mode(regs) && memory->kernel->banner &&
			   find_kernel(sampler, memory, regs);
	vcpu->view.unknown_kernel = !vcpu->has_kernel && memory->kernel->banner;
	if (may_reboot && (regs->user || gva_is_kernel(regs->ip)))
		sampler->saw_unknown_kernel = !vcpu->has_kernel;
	else if (vcpu->view.unknown_kernel && gva_is_kernel(regs->ip))
		vcpu->percpu.known = false;
	if (vcpu->has_kernel)
		percpu_update(&vcpu->percpu, memory, regs);
	if (vcpu->has_kernel && sampler_is_calibrating(sampler))
		calibrate(sampler, vcpu);
	return vcpu;
}
