#include "host/target/kvm_trigger.h"

#include <errno.h>

#include "host/probe/patch.h"
#include "host/probe/probes.h"
#include "host/profile/clock.h"
#include "host/profile/text.h"
#include "host/target/counter.h"
#include "host/target/kvm_exits.h"
#include "host/target/steering.h"
#include "vmm/vcpu.h"
#include "x86/error.h"
#include "x86/insn.h"

/* Reading the clock twice would be a good part of a hit's cost. */
#define HITS_PER_TIMING 64

/* All of it belongs to the vCPU's thread until that has ended. */
struct trigger_vcpu {
	enum target_mode mode;
	bool started;
	uint64_t hits;
	uint64_t exits_since_sample;

	struct ticker ticker;

	unsigned counter_count;
	struct counter counters[FORMAT_MAX_EVENTS * EVENT_MAX_PMUS];
	struct counter_reading times[FORMAT_MAX_EVENTS];
};

struct kvm_triggers {
	const struct event_plan *plan;
	struct steering steering;
	struct vm *vm;
	uint64_t exit_ns;
	uint32_t exit_events;
	json_object *exit_counts; /* of the main thread's */
	unsigned vcpu_count;
	struct trigger_vcpu vcpus[];
};

static bool open_counters(const struct event_plan *plan, struct trigger_vcpu *own, GError **error)
{
	if (plan->pinned_to &&
	    sched_setaffinity(0, sizeof(plan->pinned_cpus), &plan->pinned_cpus) < 0)
		return fail(error,
			    "cannot keep a vCPU on the cores of %s: %s\nAllow those cores in the "
			    "cpuset.",
			    plan->pinned_to, g_strerror(errno));
	for (unsigned event = 0; event < plan->count; event++) {
		for (unsigned i = 0; i < plan->events[event].attr_count; i++) {
			struct counter *counter = &own->counters[own->counter_count];

			if (!counter_open(counter, &plan->events[event].attrs[i], gettid(),
					  VCPU_KICK_SIGNAL, error))
				return false;
			counter->event = event;
			own->counter_count++;
		}
	}
	return true;
}

static bool on_start(void *context, struct vcpu *vcpu, GError **error)
{
	struct kvm_triggers *triggers = context;
	struct trigger_vcpu *own = &triggers->vcpus[vcpu->index];

	if (!ticker_open(&own->ticker, triggers->plan->timer_period_ns, VCPU_KICK_SIGNAL))
		return fail(error, "cannot create a timer: %s", g_strerror(errno));
	return open_counters(triggers->plan, own, error);
}

static void on_finish(void *context, struct vcpu *vcpu)
{
	struct trigger_vcpu *own = &((struct kvm_triggers *)context)->vcpus[vcpu->index];

	for (unsigned i = 0; i < own->counter_count; i++) {
		counter_reading_join(&own->times[own->counters[i].event],
				     counter_read(own->counters[i].fd));
		counter_close(&own->counters[i]);
	}
	ticker_close(&own->ticker);
}

static void take_overflows(const struct steering *steering, const struct stop *stop,
			   struct counter *counter)
{
	struct counter_record record;

	while (counter_next(counter, &record)) {
		struct trigger trigger = { 1U << counter->event, record.count };

		if (record.kind == COUNTER_LOST || record.kind == COUNTER_THROTTLED)
			sampler_count_loss(steering->sampler, stop->vcpu,
					   record.kind == COUNTER_LOST ? LOSS_PERF : LOSS_THROTTLED,
					   record.count);
		else if (record.kind == COUNTER_HOST_OVERFLOW)
			sampler_take_state(steering->sampler, stop->vcpu,
					   stop->halted	  ? SAMPLE_IDLE :
					   stop->in_probe ? SAMPLE_PROBE :
							    SAMPLE_VMM,
					   trigger);
		else if (stop->in_probe)
			steering_take(steering, stop, trigger);
		else if (record.ip == stop->regs.ip)
			sampler_take(steering->sampler, stop->vcpu, &stop->regs, false, trigger);
		else
			sampler_take_late(steering->sampler, stop->vcpu, &stop->regs, record.ip,
					  trigger);
	}
}

/* Asking KVM costs a system call, so it is asked only if the answer may not be "running". */
static void read_stop(const struct steering *steering, struct trigger_vcpu *own,
		      const struct vcpu *vcpu, struct stop *stop)
{
	enum vcpu_activity activity = VCPU_RUNNING;
	struct paging paging;

	vcpu_get_regs(vcpu, &stop->regs);
	paging_enter(&paging, &steering->sampler->ram, &stop->regs);
	if (!own->started || !regs_long_mode(&stop->regs) ||
	    (!stop->regs.user && insn_follows_halt(&paging, stop->regs.ip)))
		activity = vcpu_activity(vcpu);
	stop->started = own->started = activity != VCPU_NOT_STARTED;
	stop->halted = activity == VCPU_HALTED;
	if (sampler_needs_kernel_gs(steering->sampler, stop->vcpu, &stop->regs))
		stop->regs.kernel_gs_base = vcpu_kernel_gs_base(vcpu);
}

static void on_kick(void *context, struct vcpu *vcpu, bool in_device)
{
	struct kvm_triggers *triggers = context;
	struct trigger_vcpu *own = &triggers->vcpus[vcpu->index];
	const struct steering *steering = &triggers->steering;
	struct stop stop = { .vcpu = vcpu->index, .in_device = in_device };
	enum target_mode mode_before = own->mode;
	enum ticker_order order;
	struct tick tick;

	read_stop(steering, own, vcpu, &stop);
	/* The way out of the guest and back in is seen at the site, or just after it. */
	stop.in_probe = triggers->steering.probes && !stop.halted &&
			(probes_has_site(triggers->steering.probes, stop.regs.ip) ||
			 probes_has_site(triggers->steering.probes, stop.regs.ip - PATCH_SIZE));
	tick = ticker_read(&own->ticker, stop.halted ? TICKER_IS_HALTED : TICKER_MAY_HAVE_HALTED);
	for (unsigned i = 0; i < own->counter_count; i++)
		take_overflows(steering, &stop, &own->counters[i]);
	order = steering_serve(steering, &own->mode, &stop, tick);
	for (unsigned i = 0; own->mode != mode_before && i < own->counter_count; i++)
		counter_enable(&own->counters[i], own->mode == TARGET_SAMPLE);
	ticker_obey(&own->ticker, order);
}

static void take_hit(struct kvm_triggers *triggers, struct vcpu *vcpu)
{
	uint64_t hits = triggers->vcpus[vcpu->index].hits++;
	uint64_t start_ns = hits % HITS_PER_TIMING == HITS_PER_TIMING - 1 ? clock_now_ns() : 0;
	struct regs regs;

	vcpu_get_regs(vcpu, &regs);
	/* Some versions of KVM have stepped over the instruction by now. */
	if (!probes_has_site(triggers->steering.probes, regs.ip))
		regs.ip -= PATCH_SIZE;
	probes_hit(triggers->steering.probes, vcpu->index, &regs);
	probes_add_cost(triggers->steering.probes, vcpu->index,
			triggers->exit_ns +
				(start_ns ? (clock_now_ns() - start_ns) * HITS_PER_TIMING : 0));
}

static void take_exit(struct kvm_triggers *triggers, struct vcpu *vcpu)
{
	uint64_t period = triggers->plan->events[__builtin_ctz(triggers->exit_events)].period;
	struct trigger trigger = { triggers->exit_events, period };
	struct trigger_vcpu *own = &triggers->vcpus[vcpu->index];
	struct regs regs;
	char reason[64];

	if (++own->exits_since_sample < period)
		return;
	own->exits_since_sample = 0;
	vcpu_get_regs(vcpu, &regs);
	kvm_exit_describe(vcpu, reason, sizeof(reason));
	if (sampler_enter(triggers->steering.sampler, vcpu->index, &regs))
		sampler_take_exact(triggers->steering.sampler, vcpu->index, &regs, trigger, reason);
	else
		sampler_take(triggers->steering.sampler, vcpu->index, &regs, false, trigger);
}

static bool on_exit_to_vmm(void *context, struct vcpu *vcpu)
{
	struct kvm_triggers *triggers = context;
	bool is_hit = triggers->steering.probes && vcpu->run->exit_reason == KVM_EXIT_IO &&
		      vcpu->run->io.port == PATCH_PORT;

	if (is_hit)
		take_hit(triggers, vcpu);
	else if (triggers->exit_events && triggers->steering.mode == TARGET_SAMPLE)
		take_exit(triggers, vcpu);
	return is_hit;
}

static void pause_vm(void *vm)
{
	vm_pause(vm);
}

static void resume_vm(void *vm)
{
	vm_resume(vm);
}

struct kvm_triggers *kvm_triggers_new(const struct target_config *config, struct vm *vm,
				      struct vcpu_hooks *hooks)
{
	unsigned count = config->machine->cpus;
	struct kvm_triggers *triggers =
		g_malloc0(sizeof(*triggers) + count * sizeof(triggers->vcpus[0]));

	triggers->plan = config->events;
	steering_init(&triggers->steering, config, gettid());
	triggers->vcpu_count = count;
	triggers->vm = vm;
	triggers->exit_ns = config->exit_ns;
	triggers->exit_events = event_plan_events(config->events, EVENT_EXITS);
	if (triggers->exit_events)
		triggers->exit_counts = info_add_object(config->facts, "vm_exits");
	if (config->probes)
		probes_set_backend(config->probes, &(struct site_backend){ .ram = &vm->ram,
									   .pause = pause_vm,
									   .resume = resume_vm,
									   .context = vm });
	*hooks = (struct vcpu_hooks){ on_start, on_kick, on_exit_to_vmm, on_finish, triggers };
	return triggers;
}

void kvm_triggers_free(struct kvm_triggers *triggers)
{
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
	    (mode == TARGET_SAMPLE) != (triggers->steering.mode == TARGET_SAMPLE))
		count_exits(triggers, mode == TARGET_SAMPLE ? -1 : 1);
	steering_set_mode(&triggers->steering, mode, kick_all, triggers->vm);
}

void kvm_triggers_reset(struct kvm_triggers *triggers)
{
	struct json_object_iter counter;

	if (triggers->steering.probes)
		probes_reset(triggers->steering.probes);
	if (!triggers->exit_counts)
		return;
	json_object_object_foreachC (triggers->exit_counts, counter)
		json_object_set_int64(counter.val, 0);
	if (triggers->steering.mode == TARGET_SAMPLE)
		count_exits(triggers, -1);
}

void kvm_triggers_note_start(const struct kvm_triggers *triggers, bool guest_has_pmu,
			     GPtrArray *notes)
{
	const struct event_plan *plan = triggers->plan;
	bool hardware = false;

	for (unsigned event = 0; event < plan->count; event++)
		hardware |= plan->events[event].source == EVENT_HARDWARE;
	if (hardware && guest_has_pmu)
		g_ptr_array_add(notes,
				g_strdup("the guest has a virtual PMU: perf and the NMI watchdog "
					 "in it compete with these events for counters"));
	if (plan->pinned_to)
		g_ptr_array_add(notes,
				g_strdup_printf("the vCPUs stay on the cores of %s, the only ones "
						"that can count an event",
						plan->pinned_to));
}

void kvm_triggers_note_end(const struct kvm_triggers *triggers, GPtrArray *notes)
{
	for (unsigned event = 0; event < triggers->plan->count; event++) {
		struct counter_reading total = { 0 };

		for (unsigned i = 0; i < triggers->vcpu_count; i++) {
			total.enabled_ns += triggers->vcpus[i].times[event].enabled_ns;
			total.running_ns += triggers->vcpus[i].times[event].running_ns;
		}
		if (total.running_ns < total.enabled_ns - total.enabled_ns / 100)
			g_ptr_array_add(
				notes,
				g_strdup_printf("'%s' had a counter only %.0f%% of the time, and "
						"its weights are not scaled up: "
						"other events, the guest's or the host's, had it "
						"for the rest",
						triggers->plan->events[event].used,
						text_percent(total.running_ns, total.enabled_ns)));
	}
}
