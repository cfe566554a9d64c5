#include "host/guest/dispatch.h"

#include "base/clock.h"
#include "host/probe/probes.h"

#define SETTLE_TIMEOUT_NS (20 * NS_PER_S)
#define SETTLE_POLL_US 2000

void dispatch_init(struct dispatch *dispatch, const struct target_config *config, pid_t tid)
{
	struct vcpu_clock clock;

	vcpu_clock_open(&clock, tid);
	if (clock.schedstat_fd < 0)
		g_ptr_array_add(config->notes,
				g_strdup("the vCPU threads have no schedstat file, so time spent "
					 "waiting for a host CPU is charged to the guest"));
	vcpu_clock_close(&clock);
	*dispatch = (struct dispatch){ config->sampler, config->probes,
				       config->events->timer_events, TARGET_RUN };
}

static void take(const struct dispatch *dispatch, const struct vcpu_stop *stop,
		 struct trigger trigger)
{
	if (stop->in_device || stop->in_probe)
		sampler_take_state(dispatch->sampler, stop->vcpu,
				   stop->in_probe ? SAMPLE_PROBE : SAMPLE_VMM, trigger);
	else if (stop->in_nested_guest)
		sampler_take_state(dispatch->sampler, stop->vcpu,
				   stop->halted ? SAMPLE_IDLE : SAMPLE_NESTED_GUEST, trigger);
	else if (sampler_spins_in_vain(dispatch->sampler, stop->vcpu, &stop->regs,
				       stop->another_waits))
		sampler_take_state(dispatch->sampler, stop->vcpu, SAMPLE_STEAL, trigger);
	else
		sampler_take(dispatch->sampler, stop->vcpu, &stop->regs, stop->halted, trigger);
}

/* A counter's interrupt comes a few instructions late, and the CPU's mode may have changed. */
static bool has_skidded(const struct sampler *sampler, struct trigger trigger, bool user)
{
	return trigger.events & (user ? sampler->kernel_only_events : sampler->user_only_events);
}

static void take_overflow(const struct dispatch *dispatch, struct vcpu_stop stop,
			  const struct counter *counter, const struct counter_record *record)
{
	struct trigger trigger = { 1U << counter->event, record->count };
	bool halted = stop.halted, in_host = record->kind == COUNTER_HOST_OVERFLOW;
	/* What counts only in the guest overflowed where the guest now stands. */
	uint64_t gva = in_host ? stop.regs.ip : record->ip;
	bool user = gva == stop.regs.ip ? stop.regs.user : !gva_is_kernel(gva);
	struct sampler *sampler = dispatch->sampler;

	/* Where the thread was at the overflow, the record knows better. */
	stop.halted = stop.in_device = false;
	if (record->kind == COUNTER_LOST || record->kind == COUNTER_THROTTLED)
		sampler_count_loss(sampler, stop.vcpu,
				   record->kind == COUNTER_LOST ? LOSS_PERF : LOSS_THROTTLED,
				   record->count);
	else if (in_host && counter->has_host_stacks && !halted && !stop.in_probe)
		sampler_take_in_host(sampler, stop.vcpu,
				     stop.runs_on || stop.in_nested_guest ? NULL : &stop.regs,
				     record->host_frames, record->host_depth, trigger);
	else if (in_host && !counter->guest_only && (halted || !stop.in_probe))
		sampler_take_state(sampler, stop.vcpu, halted ? SAMPLE_IDLE : SAMPLE_VMM, trigger);
	/* Where there are nested guests, a bare address may be of either kernel. */
	else if ((counter->guest_only &&
		  ((in_host && stop.runs_on) || has_skidded(sampler, trigger, user))) ||
		 (stop.has_nested_guests && gva != stop.regs.ip))
		sampler_count_loss(sampler, stop.vcpu, LOSS_SKID, 1);
	else if (stop.runs_on)
		sampler_take_address(sampler, stop.vcpu, &stop.regs, gva, trigger);
	else if (stop.in_probe || gva == stop.regs.ip)
		take(dispatch, &stop, trigger);
	else
		sampler_take_late(sampler, stop.vcpu, &stop.regs, gva, trigger);
}

void dispatch_take_overflows(const struct dispatch *dispatch, const struct vcpu_stop *stop,
			     struct counter_set *counters)
{
	struct counter_record record;

	for (unsigned i = 0; i < counters->count; i++)
		while (counter_next(&counters->counters[i], &record))
			take_overflow(dispatch, *stop, &counters->counters[i], &record);
}

/* A counter stands still in a halted vCPU, and a probe is not hit in a hang. */
static uint32_t tick_events(const struct dispatch *dispatch)
{
	return dispatch->timer_events ?: (uint32_t)dispatch->sampler->last_look << FORMAT_LAST_LOOK;
}

void dispatch_take_tick(const struct dispatch *dispatch, enum target_mode mode,
			const struct vcpu_stop *stop, struct tick tick)
{
	uint32_t events = tick_events(dispatch);

	if (stop->started && !stop->in_nested_guest && !stop->runs_on &&
	    (mode != TARGET_SAMPLE || sampler_seeks_task(dispatch->sampler)))
		sampler_look(dispatch->sampler, stop->vcpu, &stop->regs);
	if (!stop->started || mode != TARGET_SAMPLE || !events)
		return;
	if (tick.stolen_ns)
		sampler_take_state(dispatch->sampler, stop->vcpu, SAMPLE_STEAL,
				   (struct trigger){ events, tick.stolen_ns });
	if (tick.weight_ns)
		take(dispatch, stop, (struct trigger){ events, tick.weight_ns });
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
					  sampler_seeks_task(dispatch->sampler)));
}

enum ticker_order dispatch_serve(const struct dispatch *dispatch, enum target_mode *mode,
				 const struct vcpu_stop *stop, struct tick tick)
{
	enum target_mode before = *mode;

	dispatch_take_tick(dispatch, before, stop, tick);
	*mode = dispatch->mode;
	if (stop->started && has_probes_to_settle(dispatch))
		probes_settle(dispatch->probes, stop->vcpu, &stop->regs);
	if (!uses_timer(dispatch, *mode))
		return TICKER_STOP;
	return *mode == before ? TICKER_GO_ON : TICKER_RESTART;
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
