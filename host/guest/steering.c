#include "host/guest/steering.h"

#include "base/clock.h"
#include "host/probe/probes.h"

#define SETTLE_TIMEOUT_NS (20 * NS_PER_S)
#define SETTLE_POLL_US 2000

void steering_init(struct steering *steering, const struct target_config *config, pid_t tid)
{
	struct vcpu_clock clock;

	vcpu_clock_open(&clock, tid);
	if (clock.schedstat_fd < 0)
		g_ptr_array_add(config->notes,
				g_strdup("the vCPU threads have no schedstat file, so time spent "
					 "waiting for a host CPU is charged to the guest"));
	vcpu_clock_close(&clock);
	*steering = (struct steering){ config->sampler, config->probes,
				       config->events->timer_events, TARGET_RUN };
}

static void take(const struct steering *steering, const struct stop *stop, struct trigger trigger)
{
	if (stop->in_device || stop->in_probe)
		sampler_take_state(steering->sampler, stop->vcpu,
				   stop->in_probe ? SAMPLE_PROBE : SAMPLE_VMM, trigger);
	else if (stop->in_inner_guest)
		sampler_take_state(steering->sampler, stop->vcpu,
				   stop->halted ? SAMPLE_IDLE : SAMPLE_INNER_GUEST, trigger);
	else if (sampler_spins_in_vain(steering->sampler, stop->vcpu, &stop->regs,
				       stop->another_waits))
		sampler_take_state(steering->sampler, stop->vcpu, SAMPLE_STEAL, trigger);
	else
		sampler_take(steering->sampler, stop->vcpu, &stop->regs, stop->halted, trigger);
}

/* A counter's interrupt comes a few instructions late, and the CPU's mode may have changed. */
static bool has_skidded(const struct sampler *sampler, struct trigger trigger, bool user)
{
	return trigger.events & (user ? sampler->kernel_only_events : sampler->user_only_events);
}

static void take_overflow(const struct steering *steering, struct stop stop,
			  const struct counter *counter, const struct counter_record *record)
{
	struct trigger trigger = { 1U << counter->event, record->count };
	bool halted = stop.halted, in_host = record->kind == COUNTER_HOST_OVERFLOW;
	/* What counts only in the guest overflowed where the guest now stands. */
	uint64_t gva = in_host ? stop.regs.ip : record->ip;
	bool user = gva == stop.regs.ip ? stop.regs.user : !gva_is_kernel(gva);
	struct sampler *sampler = steering->sampler;

	/* Where the thread was at the overflow, the record knows better. */
	stop.halted = stop.in_device = false;
	if (record->kind == COUNTER_LOST || record->kind == COUNTER_THROTTLED)
		sampler_count_loss(sampler, stop.vcpu,
				   record->kind == COUNTER_LOST ? LOSS_PERF : LOSS_THROTTLED,
				   record->count);
	else if (in_host && counter->has_host_stacks && !halted && !stop.in_probe)
		sampler_take_in_host(sampler, stop.vcpu,
				     stop.runs_on || stop.in_inner_guest ? NULL : &stop.regs,
				     record->host_frames, record->host_depth, trigger);
	else if (in_host && !counter->guest_only && (halted || !stop.in_probe))
		sampler_take_state(sampler, stop.vcpu, halted ? SAMPLE_IDLE : SAMPLE_VMM, trigger);
	/* Where there are inner guests, a bare address may be of either kernel. */
	else if ((counter->guest_only &&
		  ((in_host && stop.runs_on) || has_skidded(sampler, trigger, user))) ||
		 (stop.has_inner_guests && gva != stop.regs.ip))
		sampler_count_loss(sampler, stop.vcpu, LOSS_SKID, 1);
	else if (stop.runs_on)
		sampler_take_address(sampler, stop.vcpu, &stop.regs, gva, trigger);
	else if (stop.in_probe || gva == stop.regs.ip)
		take(steering, &stop, trigger);
	else
		sampler_take_late(sampler, stop.vcpu, &stop.regs, gva, trigger);
}

void steering_take_overflows(const struct steering *steering, const struct stop *stop,
			     struct counter_set *counters)
{
	struct counter_record record;

	for (unsigned i = 0; i < counters->count; i++)
		while (counter_next(&counters->counters[i], &record))
			take_overflow(steering, *stop, &counters->counters[i], &record);
}

/* A counter stands still in a halted vCPU, and a probe is not hit in a hang. */
static uint32_t tick_events(const struct steering *steering)
{
	return steering->timer_events ?: (uint32_t)steering->sampler->last_look << FORMAT_LAST_LOOK;
}

void steering_take_tick(const struct steering *steering, enum target_mode mode,
			const struct stop *stop, struct tick tick)
{
	uint32_t events = tick_events(steering);

	if (stop->started && !stop->in_inner_guest && !stop->runs_on &&
	    (mode != TARGET_SAMPLE || sampler_seeks_task(steering->sampler)))
		sampler_look(steering->sampler, stop->vcpu, &stop->regs);
	if (!stop->started || mode != TARGET_SAMPLE || !events)
		return;
	if (tick.stolen_ns)
		sampler_take_state(steering->sampler, stop->vcpu, SAMPLE_STEAL,
				   (struct trigger){ events, tick.stolen_ns });
	if (tick.weight_ns)
		take(steering, stop, (struct trigger){ events, tick.weight_ns });
}

static bool has_probes_to_settle(const struct steering *steering)
{
	return steering->probes && !probes_are_settled(steering->probes);
}

/* The timer also finds the agent's thread, and the moment at which probes can be placed. */
static bool uses_timer(const struct steering *steering, enum target_mode mode)
{
	return mode == TARGET_LOOK ||
	       (mode == TARGET_SAMPLE && (tick_events(steering) || has_probes_to_settle(steering) ||
					  sampler_seeks_task(steering->sampler)));
}

enum ticker_order steering_serve(const struct steering *steering, enum target_mode *mode,
				 const struct stop *stop, struct tick tick)
{
	enum target_mode before = *mode;

	steering_take_tick(steering, before, stop, tick);
	*mode = steering->mode;
	if (stop->started && has_probes_to_settle(steering))
		probes_settle(steering->probes, stop->vcpu, &stop->regs);
	if (!uses_timer(steering, *mode))
		return TICKER_STOP;
	return *mode == before ? TICKER_GO_ON : TICKER_RESTART;
}

void steering_set_mode(struct steering *steering, enum target_mode mode,
		       bool (*kick_all)(void *context), void *context)
{
	uint64_t deadline_ns = clock_now_ns() + SETTLE_TIMEOUT_NS;

	if (steering->probes)
		probes_want(steering->probes, mode == TARGET_SAMPLE);
	steering->mode = mode;
	while (kick_all(context) && has_probes_to_settle(steering) && clock_now_ns() < deadline_ns)
		g_usleep(SETTLE_POLL_US);
}
