#include "host/target/kvm_trigger.h"

#include <errno.h>

#include "host/probe/patch.h"
#include "host/probe/probes.h"
#include "host/profile/clock.h"
#include "host/profile/text.h"
#include "host/target/counter.h"
#include "host/target/kvm_exits.h"
#include "host/target/timer.h"
#include "vmm/vcpu.h"
#include "x86/error.h"
#include "x86/insn.h"

#define SETTLE_TIMEOUT_NS (20 * NS_PER_S)

/* Reading the clock twice would be a good part of a hit's cost. */
#define HITS_PER_TIMING 64

/* All of it belongs to the vCPU's thread until that has ended. */
struct trigger_vcpu {
	enum target_mode mode;
	bool started;
	uint64_t hits;
	uint64_t exits_since_sample;

	bool has_timer;
	timer_t timer;
	struct jitter jitter;
	struct vcpu_clock clock;
	uint64_t due_ns;      /* the period drawn, in the vCPU's own time */
	uint64_t deadline_ns; /* when the host's timer fires */

	unsigned counter_count;
	struct counter counters[FORMAT_MAX_EVENTS * EVENT_MAX_PMUS];
	struct counter_reading times[FORMAT_MAX_EVENTS];
};

struct kvm_triggers {
	const struct event_plan *plan;
	struct sampler *sampler;
	struct vm *vm;
	struct probes *probes;
	uint64_t exit_ns;
	uint32_t exit_events;
	json_object *exit_counts; /* of the main thread's */
	_Atomic enum target_mode mode;
	unsigned vcpu_count;
	struct trigger_vcpu vcpus[];
};

/* One return from KVM_RUN. */
struct stop {
	struct sampler *sampler;
	unsigned vcpu;
	struct regs regs;
	bool halted;
	bool in_device;
	bool in_probe;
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
	struct sigevent kick = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = VCPU_KICK_SIGNAL };

	kick._sigev_un._tid = gettid();
	vcpu_clock_open(&own->clock, gettid());
	jitter_init(&own->jitter, triggers->plan->timer_period_ns);
	if (timer_create(CLOCK_MONOTONIC, &kick, &own->timer) < 0)
		return fail(error, "cannot create a timer: %s", g_strerror(errno));
	own->has_timer = true;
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
	if (own->has_timer)
		timer_delete(own->timer);
	vcpu_clock_close(&own->clock);
}

static void take(const struct stop *stop, struct trigger trigger)
{
	if (stop->in_device || stop->in_probe)
		sampler_take_state(stop->sampler, stop->vcpu,
				   stop->in_probe ? SAMPLE_PROBE : SAMPLE_VMM, trigger);
	else
		sampler_take(stop->sampler, stop->vcpu, &stop->regs, stop->halted, trigger);
}

static void take_overflows(const struct stop *stop, struct counter *counter)
{
	struct counter_record record;

	while (counter_next(counter, &record)) {
		struct trigger trigger = { 1U << counter->event, record.count };

		if (record.kind == COUNTER_LOST || record.kind == COUNTER_THROTTLED)
			sampler_count_loss(stop->sampler, stop->vcpu,
					   record.kind == COUNTER_LOST ? LOSS_PERF : LOSS_THROTTLED,
					   record.count);
		else if (record.kind == COUNTER_HOST_OVERFLOW)
			sampler_take_state(stop->sampler, stop->vcpu,
					   stop->halted	  ? SAMPLE_IDLE :
					   stop->in_probe ? SAMPLE_PROBE :
							    SAMPLE_VMM,
					   trigger);
		else if (stop->in_probe)
			take(stop, trigger);
		else if (record.ip == stop->regs.ip)
			sampler_take(stop->sampler, stop->vcpu, &stop->regs, false, trigger);
		else
			sampler_take_late(stop->sampler, stop->vcpu, &stop->regs, record.ip,
					  trigger);
	}
}

static bool has_probes_to_settle(const struct kvm_triggers *triggers)
{
	return triggers->probes && !probes_are_settled(triggers->probes);
}

/* During a boot, the timer also finds the moment at which probes can be placed. */
static bool uses_timer(const struct kvm_triggers *triggers, enum target_mode mode)
{
	return mode == TARGET_LOOK || (mode == TARGET_SAMPLE && (triggers->plan->timer_events ||
								 has_probes_to_settle(triggers)));
}

static void arm_timer(struct trigger_vcpu *own)
{
	struct itimerspec when = { 0 };

	vcpu_clock_resume(&own->clock);
	own->deadline_ns =
		own->clock.resumed_ns + own->due_ns - MIN(own->clock.ran_ns, own->due_ns);
	when.it_value = clock_timespec(own->deadline_ns);
	timer_settime(own->timer, TIMER_ABSTIME, &when, NULL);
}

static void take_tick(const struct kvm_triggers *triggers, struct trigger_vcpu *own,
		      const struct stop *stop, uint64_t now_ns)
{
	uint32_t events =
		own->mode == TARGET_SAMPLE && own->started ? triggers->plan->timer_events : 0;
	uint64_t weight;

	vcpu_clock_account(&own->clock,
			   (struct vcpu_interval){
				   .end_ns = now_ns,
				   .late_ns = stop->halted ? now_ns - own->deadline_ns : 0,
			   });
	weight = vcpu_clock_take(&own->clock, own->due_ns, stop->sampler, stop->vcpu, events);
	if (weight && events)
		take(stop, (struct trigger){ events, weight });
	else if (weight && own->started)
		sampler_look(stop->sampler, stop->vcpu, &stop->regs);
	if (weight)
		own->due_ns = jitter_next(&own->jitter);
	arm_timer(own);
}

static void change_mode(const struct kvm_triggers *triggers, struct trigger_vcpu *own,
			enum target_mode mode)
{
	own->mode = mode;
	for (unsigned i = 0; i < own->counter_count; i++)
		counter_enable(&own->counters[i], mode == TARGET_SAMPLE);
	if (!uses_timer(triggers, mode)) {
		timer_settime(own->timer, 0, &(struct itimerspec){ 0 }, NULL);
		return;
	}
	vcpu_clock_reset(&own->clock);
	own->due_ns = jitter_first(&own->jitter);
	arm_timer(own);
}

/* Asking KVM costs a system call, so it is asked only when the answer can be other than "running".
 */
static void read_stop(struct trigger_vcpu *own, const struct vcpu *vcpu, struct stop *stop)
{
	enum vcpu_activity activity = VCPU_RUNNING;
	struct paging paging;

	vcpu_get_regs(vcpu, &stop->regs);
	paging_enter(&paging, &stop->sampler->ram, &stop->regs);
	if (!own->started || !regs_long_mode(&stop->regs) ||
	    (!stop->regs.user && insn_follows_halt(&paging, stop->regs.ip)))
		activity = vcpu_activity(vcpu);
	own->started = activity != VCPU_NOT_STARTED;
	stop->halted = activity == VCPU_HALTED;
	if (sampler_needs_kernel_gs(stop->sampler, stop->vcpu, &stop->regs))
		stop->regs.kernel_gs_base = vcpu_kernel_gs_base(vcpu);
}

static void on_kick(void *context, struct vcpu *vcpu, bool in_device)
{
	struct kvm_triggers *triggers = context;
	struct trigger_vcpu *own = &triggers->vcpus[vcpu->index];
	struct stop stop = { .sampler = triggers->sampler,
			     .vcpu = vcpu->index,
			     .in_device = in_device };
	enum target_mode mode = triggers->mode;
	uint64_t now_ns = clock_now_ns();

	read_stop(own, vcpu, &stop);
	/* The way out of the guest and back in is seen at the site, or just after it. */
	stop.in_probe = triggers->probes && !stop.halted &&
			(probes_has_site(triggers->probes, stop.regs.ip) ||
			 probes_has_site(triggers->probes, stop.regs.ip - PATCH_SIZE));
	for (unsigned i = 0; i < own->counter_count; i++)
		take_overflows(&stop, &own->counters[i]);
	if (uses_timer(triggers, own->mode) && now_ns >= own->deadline_ns)
		take_tick(triggers, own, &stop, now_ns);
	if (mode != own->mode)
		change_mode(triggers, own, mode);
	if (own->started && has_probes_to_settle(triggers))
		probes_settle(triggers->probes, vcpu->index, &stop.regs);
}

static void take_hit(struct kvm_triggers *triggers, struct vcpu *vcpu)
{
	uint64_t hits = triggers->vcpus[vcpu->index].hits++;
	uint64_t start_ns = hits % HITS_PER_TIMING == HITS_PER_TIMING - 1 ? clock_now_ns() : 0;
	struct regs regs;

	vcpu_get_regs(vcpu, &regs);
	/* Some versions of KVM have stepped over the instruction by now. */
	if (!probes_has_site(triggers->probes, regs.ip))
		regs.ip -= PATCH_SIZE;
	probes_hit(triggers->probes, vcpu->index, &regs);
	probes_add_cost(triggers->probes, vcpu->index,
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
	if (sampler_enter(triggers->sampler, vcpu->index, &regs))
		sampler_take_exact(triggers->sampler, vcpu->index, &regs, trigger, reason);
	else
		sampler_take(triggers->sampler, vcpu->index, &regs, false, trigger);
}

static bool on_exit_to_vmm(void *context, struct vcpu *vcpu)
{
	struct kvm_triggers *triggers = context;
	bool is_hit = triggers->probes && vcpu->run->exit_reason == KVM_EXIT_IO &&
		      vcpu->run->io.port == PATCH_PORT;

	if (is_hit)
		take_hit(triggers, vcpu);
	else if (triggers->exit_events && triggers->mode == TARGET_SAMPLE)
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
	triggers->sampler = config->sampler;
	triggers->vcpu_count = count;
	triggers->vm = vm;
	triggers->probes = config->probes;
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

static void kick_all(const struct vm *vm)
{
	for (guint i = 0; i < vm->vcpus->len; i++)
		vcpu_kick(vm->vcpus->pdata[i]);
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
	uint64_t deadline_ns = clock_now_ns() + SETTLE_TIMEOUT_NS;
	const struct vm *vm = triggers->vm;

	if (triggers->exit_counts && (mode == TARGET_SAMPLE) != (triggers->mode == TARGET_SAMPLE))
		count_exits(triggers, mode == TARGET_SAMPLE ? -1 : 1);
	if (triggers->probes)
		probes_want(triggers->probes, mode == TARGET_SAMPLE);
	triggers->mode = mode;
	kick_all(vm);
	while (vm->released && vm->end == VM_RUNNING && has_probes_to_settle(triggers) &&
	       clock_now_ns() < deadline_ns) {
		g_usleep(2000);
		kick_all(vm);
	}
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
