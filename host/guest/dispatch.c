#include "host/guest/dispatch.h"

#include "base/text.h"
#include "host/probe/probes.h"
#include "host/sample/spin.h"

#define SETTLE_TIMEOUT_NS (20 * NS_PER_S)
#define SETTLE_POLL_US 2000

void dispatch_init(struct dispatch *dispatch, const struct target_config *config, pid_t tid)
{
	struct vcpu_clock clock;

	vcpu_clock_open(&clock, tid);
	if (clock.schedstat_fd < 0)
		text_add(config->notes, "the vCPU threads have no schedstat file, so time spent "
					"waiting for a host CPU is charged to the guest");
	vcpu_clock_close(&clock);
	*dispatch = (struct dispatch){ config->sampler, config->probes,
				       config->events->timer_events, TARGET_RUN };
}

static void emit(const struct dispatch *dispatch, const struct vcpu_stop *stop,
		 struct sample *sample, uint32_t events, uint64_t weight)
{
	struct sampler_vcpu *vcpu = sampler_vcpu(dispatch->sampler, stop->vcpu);

	if (stop->let_go && *stop->let_go)
		sampler_count_loss(vcpu, LOSS_LET_GO, 1);
	else
		sample_emit(sample, vcpu, NULL, events, weight);
}

/* Fills in where the vCPU's time went. Returns false if the kernel has taken it offline. */
static bool capture_stop(const struct dispatch *dispatch, const struct vcpu_stop *stop,
			 struct sample *sample)
{
	struct sampler_vcpu *vcpu;

	if (stop->in_device || stop->in_probe) {
		sample_init(sample, stop->in_probe ? SAMPLE_PROBE : SAMPLE_VMM);
		return true;
	}
	if (stop->in_nested_guest) {
		sample_init(sample, stop->halted ? SAMPLE_IDLE : SAMPLE_NESTED_GUEST);
		return true;
	}
	vcpu = sampler_enter(dispatch->sampler, stop);
	sample_init(sample, SAMPLE_STEAL);
	if (!spin_is_in_vain(vcpu))
		sample_capture(sample, vcpu, &(struct capture){ .extent = CAPTURE_STACK });
	return !spin_is_offline(vcpu, sample);
}

/* A counter's interrupt comes a few instructions late, and the CPU's mode may have changed. */
static bool has_skidded(const struct sampler *sampler, unsigned event, bool user)
{
	const struct event_rules *rules = &sampler_config(sampler)->events;

	return (user ? rules->kernel_only : rules->user_only) >> event & 1;
}

/* Fills in where the counter overflowed. Returns false if that makes no sample. */
static bool capture_overflow(const struct dispatch *dispatch, struct vcpu_stop stop,
			     const struct counter *counter, const struct counter_record *record,
			     struct sample *sample)
{
	bool halted = stop.halted, in_host = record->kind == COUNTER_HOST_OVERFLOW;
	/* What counts only in the guest overflowed where the guest now stands. */
	uint64_t gva = in_host ? stop.regs.ip : record->ip;
	bool user = gva == stop.regs.ip ? stop.regs.user : !gva_is_kernel(gva);
	struct sampler *sampler = dispatch->sampler;

	/* Where the thread was at the overflow, the record knows better. */
	stop.halted = stop.in_device = false;
	sample_init(sample, halted ? SAMPLE_IDLE : SAMPLE_VMM);
	if (in_host && counter->has_host_stacks && !halted && !stop.in_probe) {
		sample_capture(sample, sampler_enter(sampler, &stop),
			       &(struct capture){ CAPTURE_HOST, .host_frames = record->host_frames,
						  .host_depth = record->host_depth });
		return true;
	}
	if (in_host && !counter->guest_only && (halted || !stop.in_probe))
		return true;
	/* Where there are nested guests, a bare address may be of either kernel. */
	if ((counter->guest_only &&
	     ((in_host && stop.runs_on) || has_skidded(sampler, counter->event, user))) ||
	    (stop.has_nested_guests && gva != stop.regs.ip)) {
		sampler_count_loss(sampler_vcpu(sampler, stop.vcpu), LOSS_SKID, 1);
		return false;
	}
	if (!stop.runs_on && (stop.in_probe || gva == stop.regs.ip))
		return capture_stop(dispatch, &stop, sample);
	sample_capture(sample, sampler_enter(sampler, &stop),
		       &(struct capture){ CAPTURE_ADDRESS, .gva = gva });
	/* The vCPU was stopped, but too late for the stack. */
	if (!stop.runs_on) {
		sampler_count_loss(sampler_vcpu(sampler, stop.vcpu), LOSS_LATE, 1);
		sample->row.stop = gva_is_kernel(gva) ? UNWIND_LATE : UNWIND_NONE;
	}
	return true;
}

static void take_overflow(const struct dispatch *dispatch, const struct vcpu_stop *stop,
			  const struct counter *counter, const struct counter_record *record)
{
	struct sample sample;

	if (record->kind == COUNTER_LOST || record->kind == COUNTER_THROTTLED)
		sampler_count_loss(sampler_vcpu(dispatch->sampler, stop->vcpu),
				   record->kind == COUNTER_LOST ? LOSS_PERF : LOSS_THROTTLED,
				   record->count);
	else if (capture_overflow(dispatch, *stop, counter, record, &sample))
		emit(dispatch, stop, &sample, 1U << counter->event, record->count);
}

void dispatch_take_overflows(const struct dispatch *dispatch, const struct vcpu_stop *stop,
			     struct counter_set *counters)
{
	struct counter_record record;

	for (unsigned i = 0; i < counters->count; i++)
		while (counter_next(&counters->counters[i], &record))
			take_overflow(dispatch, stop, &counters->counters[i], &record);
}

/* A counter stands still in a halted vCPU, and a probe is not hit in a hang. */
static uint32_t tick_events(const struct dispatch *dispatch)
{
	return dispatch->timer_events ?:
		       (uint32_t)sampler_is_at_last_look(dispatch->sampler) << FORMAT_LAST_LOOK;
}

void dispatch_take_tick(const struct dispatch *dispatch, enum target_mode mode,
			const struct vcpu_stop *stop, struct tick tick)
{
	uint32_t events = tick_events(dispatch);
	struct sample sample;

	if (stop->started && !stop->runs_on &&
	    (mode != TARGET_SAMPLE || sampler_is_calibrating(dispatch->sampler)))
		sampler_enter(dispatch->sampler, stop);
	if (!stop->started || mode != TARGET_SAMPLE || !events)
		return;
	sample_init(&sample, SAMPLE_STEAL);
	if (tick.stolen_ns)
		emit(dispatch, stop, &sample, events, tick.stolen_ns);
	if (tick.weight_ns && capture_stop(dispatch, stop, &sample))
		emit(dispatch, stop, &sample, events, tick.weight_ns);
}

static bool has_probes_to_settle(const struct dispatch *dispatch)
{
	return dispatch->probes && !probes_are_settled(dispatch->probes);
}

/* The timer also finds the agent's thread, and the moment at which probes can be placed. */
static bool uses_timer(const struct dispatch *dispatch, enum target_mode mode)
{
	return mode == TARGET_LOOK ||
	       (mode == TARGET_SAMPLE && (tick_events(dispatch) || has_probes_to_settle(dispatch) ||
					  sampler_is_calibrating(dispatch->sampler)));
}

enum timer_order dispatch_serve(const struct dispatch *dispatch, enum target_mode *mode,
				const struct vcpu_stop *stop, struct tick tick)
{
	enum target_mode before = *mode;

	dispatch_take_tick(dispatch, before, stop, tick);
	*mode = dispatch->mode;
	if (stop->started && has_probes_to_settle(dispatch))
		probes_settle(dispatch->probes, sampler_enter(dispatch->sampler, stop));
	if (!uses_timer(dispatch, *mode))
		return TIMER_STOP;
	return *mode == before ? TIMER_CONTINUE : TIMER_RESTART;
}

void dispatch_set_mode(struct dispatch *dispatch, enum target_mode mode,
		       bool (*kick_all)(void *context), void *context)
{
	uint64_t deadline_ns = clock_now_ns() + SETTLE_TIMEOUT_NS;

	if (dispatch->probes)
		probes_want(dispatch->probes, mode == TARGET_SAMPLE);
	dispatch->mode = mode;
	while (kick_all(context) && has_probes_to_settle(dispatch) && clock_now_ns() < deadline_ns)
		g_usleep(SETTLE_POLL_US);
}
