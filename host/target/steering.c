#include "host/target/steering.h"

#include "host/probe/probes.h"
#include "host/profile/clock.h"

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

void steering_take(const struct steering *steering, const struct stop *stop, struct trigger trigger)
{
	if (stop->in_device || stop->in_probe)
		sampler_take_state(steering->sampler, stop->vcpu,
				   stop->in_probe ? SAMPLE_PROBE : SAMPLE_VMM, trigger);
	else
		sampler_take(steering->sampler, stop->vcpu, &stop->regs, stop->halted, trigger);
}

void steering_take_tick(const struct steering *steering, enum target_mode mode,
			const struct stop *stop, struct tick tick)
{
	uint32_t events = steering->timer_events;

	if (stop->started && (mode != TARGET_SAMPLE || sampler_seeks_task(steering->sampler)))
		sampler_look(steering->sampler, stop->vcpu, &stop->regs);
	if (!stop->started || mode != TARGET_SAMPLE || !events)
		return;
	if (tick.stolen_ns)
		sampler_take_state(steering->sampler, stop->vcpu, SAMPLE_STEAL,
				   (struct trigger){ events, tick.stolen_ns });
	if (tick.weight_ns)
		steering_take(steering, stop, (struct trigger){ events, tick.weight_ns });
}

static bool has_probes_to_settle(const struct steering *steering)
{
	return steering->probes && !probes_are_settled(steering->probes);
}

/* The timer also finds the agent's thread, and the moment at which probes can be placed. */
static bool uses_timer(const struct steering *steering, enum target_mode mode)
{
	return mode == TARGET_LOOK || (mode == TARGET_SAMPLE &&
				       (steering->timer_events || has_probes_to_settle(steering) ||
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
