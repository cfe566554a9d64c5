#include "host/target/traced/traced.h"

#include <linux/kvm.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/text.h"
#include "host/attach/attachment.h"
#include "host/event/pause_limit.h"
#include "host/guest/dispatch.h"
#include "x86/insn.h"

#define SURVEY_INTERVAL_NS (50 * NS_PER_MS)

/* A vCPU that has not been in the guest for this long is paused, and gives no samples. */
#define PAUSED_NS (100 * NS_PER_MS)

/* If we have not run for this long, as after Ctrl-Z, no sample may stand for that time. */
#define ABSENCE_NS (500 * NS_PER_MS)

/* A vCPU that takes longer to stop has no host CPU, and the others do not wait for it. */
#define ANSWER_NS (200 * NS_PER_US)

/* The rate falls if the vCPUs are stopped for more than this share of the time. */
#define DEFAULT_MAX_PAUSE 0.25

/* The pace is set anew after this many stops, or after this time for each vCPU. */
#define STOPS_PER_PACE 16
#define LONGEST_PACE_NS (500 * NS_PER_MS)

struct traced_vcpu {
	pid_t tid; /* whose clock and counters are open, or 0 */
	enum target_mode mode;
	struct counter_set counters;
	struct vcpu_clock clock;
	struct vcpu_timer timer;
	uint64_t asked_ns; /* not 0 while the tracer owes the timer a stop */
	double counter_pace;
	bool takes_signal;
	bool returning; /* to the guest, after we stopped it */

	uint64_t exits; /* when it was last seen to have been in the guest */
	uint64_t exits_ns;
	struct vcpu_stop last; /* of that time */
};

struct traced_target {
	struct target target;
	struct attachment *attachment;
	struct process *process;
	struct tracer_client *tracer;
	const struct event_plan *plan;
	struct dispatch dispatch;
	int wake_fd;
	GThread *thread;
	atomic_bool ending;

	/* The thread's, while it runs. */
	GError *failure;
	uint64_t surveyed_ns;
	double pace; /* the share of the rate that is taken */
	bool was_slowed;
	struct counter_times times;
	struct pause_limit limit;
	unsigned room; /* for vCPUs */
	struct traced_vcpu vcpus[];
};

static struct traced_target *self(void *target)
{
	return target;
}

static unsigned vcpu_count(const struct traced_target *traced)
{
	return MIN(traced->process->vcpu_count, traced->room);
}

static uint64_t fact(const struct traced_target *traced, unsigned vcpu, enum vcpu_fact which)
{
	return process_vcpu_fact(traced->process, vcpu, which);
}

static void set_timer(struct traced_vcpu *own, enum timer_order order)
{
	own->asked_ns = 0;
	vcpu_timer_set(&own->timer, order);
}

/* KVM knows which of its vCPUs the host has preempted. */
static bool another_waits(const struct traced_target *traced, unsigned vcpu)
{
	for (unsigned other = 0; other < vcpu_count(traced); other++)
		if (other != vcpu && fact(traced, other, VCPU_IS_PREEMPTED))
			return true;
	return false;
}

static void read_stop(const struct traced_target *traced, struct vcpu_stop *stop)
{
	const struct sampler *sampler = traced->dispatch.sampler;
	uint64_t state = fact(traced, stop->vcpu, VCPU_MP_STATE);
	struct paging paging;

	stop->halted = state == KVM_MP_STATE_HALTED;
	stop->started = stop->halted || state == KVM_MP_STATE_RUNNABLE;
	stop->has_nested_guests = fact(traced, stop->vcpu, VCPU_NESTED_ENTRIES);
	stop->in_nested_guest =
		stop->has_nested_guests && fact(traced, stop->vcpu, VCPU_IS_IN_NESTED_GUEST);
	if (stop->in_nested_guest || !regs_long_mode(&stop->regs))
		return;
	paging_enter(&paging, sampler_ram(sampler), &stop->regs);
	stop->halted = stop->halted || insn_ends_idle(&paging, &stop->regs);
	stop->another_waits = vcpu_count(traced) > 1 && !stop->regs.user &&
			      insn_is_near_pause(&paging, stop->regs.ip) &&
			      another_waits(traced, stop->vcpu);
	if (sampler_needs_kernel_gs(sampler, stop))
		stop->regs.kernel_gs_base = fact(traced, stop->vcpu, VCPU_KERNEL_GS_BASE);
}

/* Says what the vCPU's timer is to do. */
static enum timer_order serve(struct traced_target *traced, const struct vcpu_stop *stop,
			      uint64_t stopped_ns)
{
	struct traced_vcpu *own = &traced->vcpus[stop->vcpu];
	enum target_mode before = own->mode;
	struct tick tick = { 0 };
	enum timer_order order;

	dispatch_take_overflows(&traced->dispatch, stop, &own->counters);
	if (own->timer.deadline_ns != NEVER) {
		vcpu_timer_account(&own->timer, stopped_ns, stop->halted, VCPU_HALTS_UNKNOWN);
		vcpu_timer_take(&own->timer, &tick);
	}
	order = dispatch_serve(&traced->dispatch, &own->mode, stop, tick);
	if (own->mode != before)
		counter_set_enable(&own->counters, own->mode == TARGET_SAMPLE);
	return order;
}

static struct vcpu_stop stop_in_vmm(const struct traced_target *traced, unsigned vcpu)
{
	return (struct vcpu_stop){ vcpu,
				   traced->attachment->kernel_regs,
				   .started = true,
				   .in_device = true,
				   .runs_on = true,
				   .has_nested_guests =
					   traced->vcpus[vcpu].last.has_nested_guests };
}

/* Drops the overflows of an event that counts in the host too. */
static void skip_overflows(struct traced_vcpu *own)
{
	struct counter_record record;

	for (unsigned i = 0; i < own->counters.count; i++)
		while (counter_next(&own->counters.counters[i], &record))
			;
}

static void on_stop(struct traced_target *traced, const struct tracer_news *news)
{
	struct traced_vcpu *own = &traced->vcpus[news->vcpu];
	struct vcpu_stop stop = stop_in_vmm(traced, news->vcpu);
	uint64_t exits = fact(traced, news->vcpu, VCPU_EXITS);
	enum timer_order order;

	memory_forget(traced->attachment->memory);
	if (news->kind == TRACER_IN_GUEST) {
		stop = (struct vcpu_stop){ news->vcpu, .regs = news->regs };
		read_stop(traced, &stop);
		stop.let_go = &traced->tracer->shared->let_go[news->vcpu];
		own->takes_signal = true;
	}
	own->returning = own->returning && exits == own->exits;
	/* The way back into the guest after a stop is our own cost, and is not sampled. */
	if (own->returning)
		skip_overflows(own);
	if (own->returning && !stop.halted)
		vcpu_timer_skip(&own->timer);
	own->returning |= news->kind == TRACER_IN_GUEST;
	own->exits = exits;
	own->exits_ns = news->stopped_ns;
	own->last = stop;
	own->last.let_go = NULL;
	order = serve(traced, &stop, news->stopped_ns);
	if (stop.let_go && *stop.let_go)
		own->last.halted = false;
	tracer_client_ask(traced->tracer, TRACER_RESUME, news->vcpu);
	set_timer(own, order);
}

/* Only a vCPU that may have moved is stopped: not one that is in the VMM, or is still halted. */
static void on_deadline(struct traced_target *traced, unsigned vcpu, uint64_t now_ns)
{
	struct traced_vcpu *own = &traced->vcpus[vcpu];
	uint64_t exits = fact(traced, vcpu, VCPU_EXITS);
	bool in_kvm = fact(traced, vcpu, VCPU_IS_IN_KVM);
	struct vcpu_stop stop = in_kvm ? own->last : stop_in_vmm(traced, vcpu);

	if (exits != own->exits || in_kvm)
		own->exits_ns = now_ns;
	if (in_kvm && (exits != own->exits || !stop.halted ||
		       fact(traced, vcpu, VCPU_MP_STATE) != KVM_MP_STATE_HALTED)) {
		own->asked_ns = now_ns;
		return tracer_client_ask(traced->tracer, TRACER_STOP, vcpu);
	}
	own->returning = own->returning && !in_kvm && exits == own->exits;
	if (own->returning)
		vcpu_timer_skip(&own->timer);
	else
		own->last = stop;
	own->exits = exits;
	stop.started = now_ns - own->exits_ns < PAUSED_NS;
	memory_forget(traced->attachment->memory);
	set_timer(own, serve(traced, &stop, now_ns));
}

/*
 * A rate that cannot be kept up makes perf shorten the period until the guest stands still. So
 * the counters of a vCPU slow down by themselves when that begins.
 */
static void apply_pace(const struct traced_target *traced, struct traced_vcpu *own)
{
	double least = (double)traced->plan->timer_period_ns / (double)NS_PER_S;
	double before = own->counter_pace;
	double wanted =
		counter_set_is_cramped(&own->counters, traced->plan) ? before / 4 : before * 2;

	own->timer.jitter.mean_ns =
		(uint64_t)((double)traced->plan->timer_period_ns / traced->pace);
	own->counter_pace = MIN(MAX(wanted, least), traced->pace);
	if (own->counter_pace != before)
		counter_set_pace(&own->counters, traced->plan, own->counter_pace);
}

/*
 * Counters stop a vCPU too, and a halted one is not stopped at all. So the gap between stops is not
 * the timer's period, and the pace is scaled by how far the gap is from the wanted one.
 */
static void set_pace(struct traced_target *traced)
{
	double least = (double)traced->plan->timer_period_ns / (double)NS_PER_S;
	struct pause_limit *limit = &traced->limit;
	struct pause_gaps gaps;
	double factor;

	if (limit->pauses->count < limit->count + STOPS_PER_PACE &&
	    limit->pauses->watched_ns < limit->watched_ns + LONGEST_PACE_NS * vcpu_count(traced))
		return;
	gaps = pause_limit_update(limit);
	factor = CLAMP(gaps.seen_ns / MAX(gaps.wanted_ns, 1), 0.25, 1.5);
	traced->pace = MIN(MAX(traced->pace * factor, least), 1);
	traced->was_slowed |= traced->pace < 0.25;
	for (unsigned i = 0; i < vcpu_count(traced); i++)
		if (traced->vcpus[i].tid)
			apply_pace(traced, &traced->vcpus[i]);
}

static void close_vcpu(struct traced_target *traced, unsigned vcpu)
{
	struct traced_vcpu *own = &traced->vcpus[vcpu];

	if (own->tid)
		vcpu_clock_close(&own->clock);
	counter_set_add_times(&own->counters, &traced->times);
	counter_set_close(&own->counters);
	*own = (struct traced_vcpu){ .timer.deadline_ns = NEVER };
}

static bool open_vcpu(struct traced_target *traced, unsigned vcpu, GError **error)
{
	struct traced_vcpu *own = &traced->vcpus[vcpu];

	own->tid = traced->tracer->tids[vcpu];
	vcpu_clock_open(&own->clock, own->tid);
	vcpu_timer_init(&own->timer, &own->clock, 1, traced->plan->timer_period_ns, false);
	if (!counter_set_open(&own->counters, traced->plan, own->tid, TRACER_SIGNAL, false, error))
		return false;
	own->counter_pace = 1;
	apply_pace(traced, own);
	for (unsigned i = 0; i < own->counters.count; i++)
		tracer_client_add_counter(traced->tracer, vcpu, own->counters.counters[i].fd);
	return true;
}

/* Follows vCPUs and memory that come and go. Returns whether any vCPU is left. */
static bool survey(struct traced_target *traced, GError **error)
{
	bool any = false;

	attachment_survey(traced->attachment);
	for (unsigned i = 0; i < vcpu_count(traced); i++) {
		struct traced_vcpu *own = &traced->vcpus[i];

		if (own->tid != traced->tracer->tids[i])
			close_vcpu(traced, i);
		if (!traced->tracer->tids[i] && !tracer_client_seize(traced->tracer, i))
			continue;
		/* A thread that has just ended takes no counter, and that is no failure. */
		if (!own->tid && !open_vcpu(traced, i, error)) {
			if (process_vcpu_thread(traced->process, i))
				return false;
			g_clear_error(error);
		}
		if (atomic_exchange(&traced->tracer->shared->counters_off[i], false))
			counter_set_enable(&own->counters, own->mode == TARGET_SAMPLE);
		/* The tracer unblocks the counters' signal at a stop. */
		if (own->counters.count && !own->takes_signal && fact(traced, i, VCPU_IS_IN_KVM))
			tracer_client_ask(traced->tracer, TRACER_STOP, i);
		any = true;
	}
	return any;
}

/* When the vCPU next needs us. A request that got no answer is made again. */
static uint64_t next_turn_ns(const struct traced_target *traced, const struct traced_vcpu *own)
{
	if (!own->tid)
		return NEVER;
	if (own->asked_ns)
		return own->asked_ns + ABSENCE_NS;
	return own->mode == traced->dispatch.mode ? own->timer.deadline_ns : 0;
}

/* Asks for one stop at a time, so that no vCPU is kept stopped while another is sampled. */
static uint64_t serve_timers(struct traced_target *traced)
{
	uint64_t now_ns = clock_now_ns(), first_ns = NEVER, patience_ns = 0;
	unsigned first = 0;

	for (unsigned i = 0; i < vcpu_count(traced); i++) {
		const struct traced_vcpu *own = &traced->vcpus[i];

		if (own->asked_ns)
			patience_ns = MAX(patience_ns, own->asked_ns + ANSWER_NS);
		if (next_turn_ns(traced, own) < first_ns) {
			first_ns = next_turn_ns(traced, own);
			first = i;
		}
	}
	if (MAX(first_ns, patience_ns) > now_ns)
		return MAX(first_ns, patience_ns);
	on_deadline(traced, first, now_ns);
	return traced->vcpus[first].asked_ns ? now_ns + ANSWER_NS : 0;
}

/* Returns whether there is news from the tracer. */
static bool wait_until(struct traced_target *traced, uint64_t deadline_ns)
{
	struct pollfd waits[] = { { traced->tracer->fd, POLLIN, 0 },
				  { traced->wake_fd, POLLIN, 0 } };
	uint64_t now_ns = clock_now_ns();
	struct timespec timeout = clock_timespec(deadline_ns - MIN(now_ns, deadline_ns));

	ppoll(waits, G_N_ELEMENTS(waits), &timeout, NULL);
	if (waits[1].revents)
		eventfd_read(traced->wake_fd, &(eventfd_t){ 0 });
	return waits[0].revents;
}

static bool keep_up(struct traced_target *traced)
{
	uint64_t now_ns = clock_now_ns(), passed_ns = now_ns - traced->surveyed_ns;

	if (passed_ns < SURVEY_INTERVAL_NS)
		return true;
	for (unsigned i = 0; i < vcpu_count(traced) && passed_ns < ABSENCE_NS; i++)
		if (traced->vcpus[i].mode == TARGET_SAMPLE)
			traced->tracer->shared->pauses.watched_ns += passed_ns;
	set_pace(traced);
	if (attachment_follow(traced->attachment, traced->dispatch.sampler) ||
	    passed_ns >= ABSENCE_NS)
		for (unsigned i = 0; i < vcpu_count(traced); i++)
			if (traced->vcpus[i].timer.deadline_ns != NEVER)
				set_timer(&traced->vcpus[i], TIMER_RESTART);
	traced->surveyed_ns = clock_now_ns();
	return survey(traced, &traced->failure);
}

static void *run(void *argument)
{
	struct traced_target *traced = argument;
	struct tracer_news news;
	bool has_news = false;
	uint64_t turn_ns;

	/* A vCPU waits for as long as we wait for a CPU. */
	setpriority(PRIO_PROCESS, (id_t)gettid(), PRIO_MIN);
	prctl(PR_SET_TIMERSLACK, 1);
	traced->surveyed_ns = clock_now_ns();
	while (!traced->ending && keep_up(traced)) {
		if (has_news && tracer_client_next(traced->tracer, &news) &&
		    news.kind != TRACER_GONE) {
			if (news.vcpu < traced->room && traced->vcpus[news.vcpu].tid)
				on_stop(traced, &news);
			else
				tracer_client_ask(traced->tracer, TRACER_RESUME, news.vcpu);
		}
		if (!tracer_client_check(traced->tracer, traced->attachment->name,
					 &traced->failure))
			break;
		turn_ns = serve_timers(traced);
		has_news =
			wait_until(traced, MIN(turn_ns, traced->surveyed_ns + SURVEY_INTERVAL_NS));
	}
	for (unsigned i = 0; i < traced->room; i++)
		close_vcpu(traced, i);
	tracer_client_leave(traced->tracer);
	eventfd_write(traced->target.end_fd, 1);
	return NULL;
}

static void destroy(struct target *target)
{
	for (unsigned i = 0; i < self(target)->room; i++)
		close_vcpu(self(target), i);
	fd_close(&self(target)->wake_fd);
	fd_close(&target->end_fd);
	g_free(target);
}

static struct target *create(const struct target_config *config, GError **error)
{
	struct attachment *attachment = attachment_of(config->guest);
	const struct attach_options *options = attachment->options;
	unsigned room = sampler_config(config->sampler)->vcpus;
	struct traced_target *traced = g_malloc0(sizeof(*traced) + room * sizeof(traced->vcpus[0]));

	*traced = (struct traced_target){
		.target = { &target_traced, memory_pages(attachment->memory),
			    eventfd(0, EFD_CLOEXEC), config->notes, attachment->pauses },
		.attachment = attachment,
		.process = attachment->process,
		.tracer = attachment->tracer,
		.plan = config->events,
		.wake_fd = eventfd(0, EFD_CLOEXEC),
		.pace = 1,
		.limit = { attachment->pauses, .share = options->max_pause_given ?
								options->max_pause :
								DEFAULT_MAX_PAUSE },
		.room = room,
	};
	for (unsigned i = 0; i < room; i++)
		close_vcpu(traced, i);
	dispatch_init(&traced->dispatch, config, attachment->process->pid);
	for (unsigned i = 0; i < vcpu_count(traced); i++) {
		pid_t tid = traced->tracer->tids[i];

		if (tid && (!pinning_check(&traced->plan->pinning, tid, error) ||
			    !open_vcpu(traced, i, error))) {
			destroy(&traced->target);
			return NULL;
		}
	}
	return &traced->target;
}

static void set_mode(struct target *target, enum target_mode mode)
{
	self(target)->dispatch.mode = mode;
	eventfd_write(self(target)->wake_fd, 1);
}

static void start(struct target *target)
{
	self(target)->thread = g_thread_new("sampler", run, target);
}

static enum target_end stop(struct target *target, GError **error)
{
	struct traced_target *traced = self(target);

	traced->ending = true;
	eventfd_write(traced->wake_fd, 1);
	g_thread_join(traced->thread);
	counter_times_note(&traced->times, traced->plan, target->notes);
	if (traced->was_slowed)
		text_add(target->notes,
			 "the rate was lowered at times, to hold the vCPUs less\n"
			 "--max-pause sets for what share of the time they may be held.");
	if (traced->process->vcpu_count > traced->room)
		text_add(target->notes,
			 "only %u of the vCPUs were sampled: the rest were plugged in "
			 "later\nAttach again.",
			 traced->room);
	if (!traced->failure)
		return TARGET_STOPPED;
	g_propagate_error(error, g_steal_pointer(&traced->failure));
	return TARGET_FAILED;
}

const struct target_ops target_traced = {
	.create = create,
	.set_mode = set_mode,
	.start = start,
	.stop = stop,
	.destroy = destroy,
};
