#include "host/target/kvm/trigger.h"

#include "base/error.h"
#include "host/guest/dispatch.h"
#include "host/guest/guest.h"
#include "host/probe/probes.h"
#include "host/target/kvm/exits.h"
#include "host/target/kvm/returns.h"
#include "vmm/vcpu.h"
#include "x86/insn.h"

/* Reading the clock twice would be a good part of a hit's cost. */
#define HITS_PER_TIMING 64

/* All of it belongs to the vCPU's thread until that has ended. */
struct trigger_vcpu {
	enum target_mode mode;
	bool started;
	uint64_t hits;
	uint64_t stopped_ns, resumed_ns;
	uint64_t exit_ns; /* no more than has ever lain between two timed hits */
	uint64_t landing_gva, landing_sp_gva; /* where it went on after its last hit, or 0 */

	struct ticker ticker;

	struct counter_set counters;
};

struct kvm_triggers {
	const struct event_plan *plan;
	struct dispatch dispatch;
	struct vm *vm;
	struct patcher *patcher; /* or NULL */
	struct counter_times times;
	uint32_t exit_events;
	json_object *exit_counts; /* of the main thread's */
	unsigned vcpu_count;
	struct trigger_vcpu vcpus[];
};

static bool on_start(void *context, struct vcpu *vcpu, GError **error)
{
	struct kvm_triggers *triggers = context;
	struct trigger_vcpu *own = &triggers->vcpus[vcpu->index];
	const struct event_plan *plan = triggers->plan;

	if (!ticker_open(&own->ticker, plan->timer_period_ns, VCPU_KICK_SIGNAL))
		return fail(error, "cannot create a timer: %s", g_strerror(errno));
	return pinning_apply(&plan->pinning, gettid(), error) &&
	       counter_set_open(&own->counters, plan, gettid(), VCPU_KICK_SIGNAL, true, error);
}

static void on_finish(void *context, struct vcpu *vcpu)
{
	struct kvm_triggers *triggers = context;
	struct trigger_vcpu *own = &triggers->vcpus[vcpu->index];

	counter_set_add_times(&own->counters, &triggers->times);
	counter_set_close(&own->counters);
	ticker_close(&own->ticker);
}

static bool another_waits(const struct kvm_triggers *triggers, unsigned vcpu)
{
	for (unsigned other = 0; other < triggers->vcpu_count; other++)
		if (ticker_finds_waiting(&triggers->vcpus[vcpu].ticker,
					 &triggers->vcpus[other].ticker, false))
			return true;
	return false;
}

/* Asking KVM costs a system call, so it is asked only if the answer may not be "running". */
static void read_stop(struct kvm_triggers *triggers, const struct vcpu *vcpu,
		      struct vcpu_stop *stop, bool *spins)
{
	const struct dispatch *dispatch = &triggers->dispatch;
	struct trigger_vcpu *own = &triggers->vcpus[vcpu->index];
	enum vcpu_activity activity = VCPU_RUNNING;
	struct paging paging;

	vcpu_get_regs(vcpu, &stop->regs);
	paging_enter(&paging, sampler_ram(dispatch->sampler), &stop->regs);
	if (regs_long_mode(&stop->regs) && insn_ends_idle(&paging, &stop->regs))
		activity = VCPU_HALTED;
	else if (!own->started || !regs_long_mode(&stop->regs) ||
		 (!stop->regs.user && insn_follows_halt(&paging, stop->regs.ip)))
		activity = vcpu_activity(vcpu);
	*spins = triggers->vcpu_count > 1 && insn_is_near_pause(&paging, stop->regs.ip);
	stop->started = own->started = activity != VCPU_NOT_STARTED;
	stop->halted = activity == VCPU_HALTED;
	if (sampler_needs_kernel_gs(dispatch->sampler, stop))
		stop->regs.kernel_gs_base = vcpu_kernel_gs_base(vcpu);
}

static bool is_patched(const struct kvm_triggers *triggers, uint64_t gva)
{
	const struct site *site = sites_find(triggers->patcher->sites, gva);

	return site && site->placed;
}

static void on_kick(void *context, struct vcpu *vcpu, bool in_device)
{
	struct kvm_triggers *triggers = context;
	struct trigger_vcpu *own = &triggers->vcpus[vcpu->index];
	const struct dispatch *dispatch = &triggers->dispatch;
	struct vcpu_stop stop = { .vcpu = vcpu->index, .in_device = in_device };
	enum target_mode mode_before = own->mode;
	enum timer_order order;
	struct tick tick;
	bool spins;

	read_stop(triggers, vcpu, &stop, &spins);
	/* The way out of the guest and back in is seen at the site, or just after it. */
	stop.in_probe = triggers->dispatch.probes && !stop.halted &&
			(is_patched(triggers, stop.regs.ip) ||
			 is_patched(triggers, stop.regs.ip - PATCH_SIZE) ||
			 (stop.regs.ip == own->landing_gva &&
			  stop.regs.gpr[GPR_SP] == own->landing_sp_gva));
	own->landing_gva = own->landing_sp_gva = 0;
	tick = ticker_read(&own->ticker, stop.halted, VCPU_HALTS_UNKNOWN);
	stop.another_waits = spins && another_waits(triggers, stop.vcpu);
	dispatch_take_overflows(dispatch, &stop, &own->counters);
	order = dispatch_serve(dispatch, &own->mode, &stop, tick);
	if (own->mode != mode_before)
		counter_set_enable(&own->counters, own->mode == TARGET_SAMPLE);
	ticker_obey(&own->ticker, order);
}

/* Carries out the instruction that was patched. A thunk still runs, as the mitigations need. */
static void leave_function(struct kvm_triggers *triggers, struct vcpu *vcpu,
			   const struct return_site *site, struct regs *regs)
{
	struct trigger_vcpu *own = &triggers->vcpus[vcpu->index];
	uint64_t sp = regs->gpr[GPR_SP];
	struct paging paging;

	if (site->is_jump) {
		regs->ip = regs->gpr[site->through];
	} else {
		paging_enter(&paging, sampler_ram(triggers->dispatch.sampler), regs);
		regs->ip = paging_u64(&paging, sp);
		regs->gpr[GPR_SP] += sizeof(sp);
	}
	own->landing_gva = site->thunk_gva ?: regs->ip;
	own->landing_sp_gva = site->thunk_gva ? sp : regs->gpr[GPR_SP];
	vcpu_jump(vcpu, own->landing_gva, own->landing_sp_gva);
}

/* These two return the site that was hit, or NULL, and bring @stop up to date. */
static struct site *pass_patch(struct kvm_triggers *triggers, struct vcpu *vcpu,
			       struct vcpu_stop *stop)
{
	struct site *site = NULL;

	/* Some versions of KVM have stepped over the instruction by now. */
	for (unsigned back = 0; !site && back <= PATCH_MAX_SIZE; back++)
		site = sites_find(triggers->patcher->sites, stop->regs.ip - back);
	if (site)
		stop->regs.ip = site->gva;
	if (site && site->kind == SITE_RETURN)
		leave_function(triggers, vcpu, site->own, &stop->regs);
	return site;
}

static struct site *pass_breakpoint(struct kvm_triggers *triggers, struct vcpu *vcpu,
				    struct vcpu_stop *stop)
{
	struct trigger_vcpu *own = &triggers->vcpus[vcpu->index];
	struct site *site = sites_find_instruction(triggers->patcher->sites, stop->regs.ip);

	if (!breakpoints_pass(&triggers->patcher->breakpoints, vcpu) || !site)
		return NULL;
	if (sampler_needs_kernel_gs(triggers->dispatch.sampler, stop))
		stop->regs.kernel_gs_base = vcpu_kernel_gs_base(vcpu);
	own->landing_gva = stop->regs.ip;
	own->landing_sp_gva = stop->regs.gpr[GPR_SP];
	return site;
}

static void serve_hit(struct kvm_triggers *triggers, struct vcpu *vcpu, bool is_patch,
		      struct hit_time time)
{
	struct vcpu_stop stop = { .vcpu = vcpu->index };
	struct sampler_vcpu *entered;
	struct site *site;

	vcpu_get_regs(vcpu, &stop.regs);
	if (!(site = (is_patch ? pass_patch : pass_breakpoint)(triggers, vcpu, &stop)))
		return;
	entered = sampler_enter(triggers->dispatch.sampler, &stop);
	returns_see_hit(triggers->patcher, entered, site);
	if (site->kind == SITE_RETURN)
		probes_return(triggers->dispatch.probes, entered, time);
	else
		probes_hit(triggers->dispatch.probes, entered, site, time);
}

static void take_hit(struct kvm_triggers *triggers, struct vcpu *vcpu, bool is_patch)
{
	const struct guest_clock *clock = sampler_config(triggers->dispatch.sampler)->clock;
	struct trigger_vcpu *own = &triggers->vcpus[vcpu->index];
	struct probes *probes = triggers->dispatch.probes;
	uint64_t stride = probes_see_returns(probes) ? 1 : HITS_PER_TIMING, cost_ns;
	uint64_t start_ns = ++own->hits & (stride - 1) ? 0 : clock_now_ns();

	serve_hit(triggers, vcpu, is_patch,
		  (struct hit_time){ guest_clock_at(clock, start_ns), own->stopped_ns });
	if (start_ns) {
		own->exit_ns = MIN(own->exit_ns, start_ns - own->resumed_ns);
		own->resumed_ns = clock_now_ns();
	}
	cost_ns = own->exit_ns + (start_ns ? (own->resumed_ns - start_ns) * stride : 0);
	own->stopped_ns += cost_ns;
	probes_add_cost(probes, vcpu->index, cost_ns);
}

static void take_exit(struct kvm_triggers *triggers, struct vcpu *vcpu)
{
	struct vcpu_stop stop = { .vcpu = vcpu->index };
	struct sampler_vcpu *entered;
	struct sample sample;
	char reason[64];

	vcpu_get_regs(vcpu, &stop.regs);
	kvm_exit_describe(vcpu, reason, sizeof(reason));
	entered = sampler_enter(triggers->dispatch.sampler, &stop);
	sample_init(&sample, SAMPLE_KERNEL);
	if (entered->has_kernel)
		values_add(&sample.fields, (struct value){ "exit", VALUE_TEXT, 0, reason });
	sample_emit(&sample, entered, &(struct capture){ .extent = CAPTURE_STACK },
		    triggers->exit_events, 1);
}

static bool on_exit_to_vmm(void *context, struct vcpu *vcpu)
{
	struct kvm_triggers *triggers = context;
	bool is_breakpoint = vcpu->run->exit_reason == KVM_EXIT_DEBUG;
	bool is_patch = vcpu->run->exit_reason == KVM_EXIT_IO && vcpu->run->io.port == PATCH_PORT;
	bool is_hit = triggers->dispatch.probes && (is_breakpoint || is_patch);

	if (is_hit)
		take_hit(triggers, vcpu, is_patch);
	else if (triggers->exit_events && triggers->dispatch.mode == TARGET_SAMPLE)
		take_exit(triggers, vcpu);
	return is_hit;
}

struct kvm_triggers *kvm_triggers_new(const struct target_config *config, struct vm *vm,
				      struct vcpu_hooks *hooks)
{
	unsigned count = config->machine->cpus;
	struct kvm_triggers *triggers =
		g_malloc0(sizeof(*triggers) + count * sizeof(triggers->vcpus[0]));

	triggers->plan = config->events;
	dispatch_init(&triggers->dispatch, config, gettid());
	triggers->vcpu_count = count;
	triggers->vm = vm;
	for (unsigned i = 0; i < count; i++)
		triggers->vcpus[i].exit_ns = config->guest->sample_cost.exit_ns;
	triggers->exit_events = event_plan_events(config->events, NEED_EXITS);
	if (triggers->exit_events)
		config->facts->vm_exits = triggers->exit_counts = json_object_new_object();
	if (config->probes)
		triggers->patcher = patcher_new(vm, probes_sites(config->probes));
	*hooks = (struct vcpu_hooks){ on_start, on_kick, on_exit_to_vmm, on_finish, triggers };
	return triggers;
}

void kvm_triggers_free(struct kvm_triggers *triggers)
{
	if (!triggers)
		return;
	if (triggers->patcher)
		patcher_free(triggers->patcher);
	json_object_put(triggers->exit_counts);
	g_free(triggers);
}

static bool kick_all(void *context)
{
	const struct vm *vm = context;

	for (guint i = 0; i < vm->vcpus->len; i++)
		vcpu_kick(vm->vcpus->pdata[i]);
	return vm->released && vm->end == VM_RUNNING;
}

/* KVM gives a vCPU's counters only while it is out of the guest. */
static void count_exits(struct kvm_triggers *triggers, int sign)
{
	vm_pause(triggers->vm);
	for (guint i = 0; i < triggers->vm->vcpus->len; i++)
		kvm_exits_add(triggers->vm->vcpus->pdata[i], triggers->exit_counts, sign);
	vm_resume(triggers->vm);
}

void kvm_triggers_set_mode(struct kvm_triggers *triggers, enum target_mode mode)
{
	if (triggers->exit_counts &&
	    (mode == TARGET_SAMPLE) != (triggers->dispatch.mode == TARGET_SAMPLE))
		count_exits(triggers, mode == TARGET_SAMPLE ? -1 : 1);
	dispatch_set_mode(&triggers->dispatch, mode, kick_all, triggers->vm);
}

void kvm_triggers_reset(struct kvm_triggers *triggers)
{
	struct json_object_iter counter;

	if (!triggers->exit_counts)
		return;
	json_object_object_foreachC (triggers->exit_counts, counter)
		json_object_set_int64(counter.val, 0);
	if (triggers->dispatch.mode == TARGET_SAMPLE)
		count_exits(triggers, -1);
}

void kvm_triggers_note_end(const struct kvm_triggers *triggers, GPtrArray *notes)
{
	counter_times_note(&triggers->times, triggers->plan, notes);
}
