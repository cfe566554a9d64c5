#include "host/helpers/plugin/turns.h"

#include "base/hash.h"
#include "host/helpers/plugin/round_robin.h"

#define NOBODY TCG_MAX_VCPUS

/* Without the model: the most work between two PAUSEs of one wait, and the longest PAUSE. */
#define SPIN_GAP_TICKS (2 * LONG_TURN_TICKS)
#define LONGEST_PAUSE_TICKS (500 * LONG_TURN_TICKS)

#define ICR_LOGICAL (1U << 11)
#define ICR_SHORTHAND (3U << 18)
#define ICR_TO_ALL (2U << 18)

struct turns turns;

static struct vcpu *last; /* whose turn it was */
static unsigned chosen = NOBODY;
static uint64_t next_poll;
static uint64_t ipi_arrivals[TCG_MAX_VCPUS];

/* Asks QEMU which other vCPUs have work, and holds them back. Those that wake do so at @time. */
static void poll_others(const struct vcpu *vcpu, uint64_t time)
{
	struct schedule *schedule = turns.schedule;

	next_poll = schedule->mean + LONG_TURN_TICKS;
	for (unsigned other = 0; other < schedule->count; other++) {
		if (other == vcpu->index)
			continue;
		round_robin_hold(other, false);
		if (round_robin_is_idle(other) != schedule_is_awake(schedule, other))
			;
		else if (schedule_is_awake(schedule, other))
			schedule_halt(schedule, other);
		else
			schedule_wake(schedule, other, time);
		round_robin_hold(other, true);
	}
}

uint64_t turns_begin(struct vcpu *vcpu, uint64_t long_turn)
{
	struct schedule *schedule = turns.schedule;

	if (last && schedule_is_awake(schedule, last->index))
		clock_advance(vcpu->icount, turns_retire(last), 0);
	if (!schedule_is_awake(schedule, vcpu->index))
		schedule_wake(schedule, vcpu->index, schedule->mean);
	/* QEMU runs another than we chose after a halt, and when a timer or a pause intervenes. */
	if (vcpu->index != chosen)
		poll_others(vcpu, schedule->mean);
	else if (last && last != vcpu)
		round_robin_hold(last->index, true);
	chosen = NOBODY;
	turns.vcpu = last = vcpu;
	vcpu->core->origin = schedule->cores[vcpu->index].time - vcpu->clocked;
	schedule->long_turn = schedule->count > 1 ? long_turn : SCHEDULE_NEVER / 2;
	return schedule_begin(schedule, vcpu->index);
}

/* @vcpu itself is not held back, so that QEMU never finds nothing to run. */
void turns_end(struct vcpu *vcpu)
{
	if (turns.schedule->mean >= next_poll)
		poll_others(vcpu, turns.schedule->mean);
	chosen = schedule_choose(turns.schedule);
	turns.vcpu = NULL;
	if (chosen == vcpu->index)
		return;
	round_robin_hold(chosen, false);
	round_robin_yield();
}

void turns_after_wait(struct vcpu *vcpu)
{
	if (turns.vcpu != vcpu)
		return;
	clock_advance(vcpu->icount, turns_retire(vcpu), 0);
	turns_check(vcpu);
}

void turns_halt(struct vcpu *vcpu, uint64_t next_gva)
{
	struct schedule *schedule = turns.schedule;

	if (!schedule_is_awake(schedule, vcpu->index))
		return;
	poll_others(vcpu, schedule->mean);
	schedule_halt(schedule, vcpu->index);
	if (schedule->count > 1)
		round_robin_release_all();
	if (schedule->count > 1 && !schedule->awake && shared->skips_idle_time)
		round_robin_skip_idle_time();
	chosen = NOBODY;
	turns.vcpu = NULL;
	clock_halt(vcpu->index, next_gva, !schedule->awake);
}

/*
 * A boot spins for a tenth of a second at a time, and QEMU is slow at each PAUSE. Making a PAUSE
 * take long gets through the wait with fewer. A vCPU that is alone may be timing a device, but one
 * that waits for another can wait the longer, the longer it has.
 */
void turns_back_off(struct vcpu *vcpu)
{
	struct schedule *schedule = turns.schedule;
	uint64_t now = schedule->cores[vcpu->index].time;

	if (schedule->awake == 1 || now > vcpu->spin_end + SPIN_GAP_TICKS)
		vcpu->spin_start = now;
	vcpu->spin_end =
		now + CLAMP((now - vcpu->spin_start) / 2, LONG_TURN_TICKS, LONGEST_PAUSE_TICKS);
	schedule_spin(schedule, vcpu->spin_end);
}

/*
 * A loop that comes to its PAUSE with the same registers, and has neither changed memory nor lost a
 * line, will go on like that until another vCPU writes to one. So those rounds need not run.
 */
void turns_spin(struct vcpu *vcpu)
{
	struct scheduled_core *own = &turns.schedule->cores[vcpu->index];
	uint64_t state = vcpu->gva + vcpu->core->updates;

	if (turns.schedule->count == 1)
		return;
	for (enum gpr gpr = 0; gpr < GPR_COUNT; gpr++)
		state = hash_word(state) + cpu_register(vcpu->cpu, gpr);
	if (state == vcpu->paused_state && !own->was_roused)
		schedule_spin(turns.schedule, own->time + LONG_TURN_TICKS);
	vcpu->paused_state = state;
	own->was_roused = false;
}

/* Linux gives CPU N the APIC id N, and bit N of a logical one; with x2APIC, in clusters of 16. */
static bool is_addressed(struct icr icr, unsigned vcpu)
{
	if (icr.command & ICR_SHORTHAND)
		return icr.command & ICR_TO_ALL;
	if (icr.command & ICR_LOGICAL)
		return icr.destination >> 16 == vcpu / 16 && (icr.destination >> vcpu % 16 & 1);
	return icr.destination == vcpu;
}

void turns_send_ipi(struct vcpu *vcpu)
{
	struct schedule *schedule = turns.schedule;
	uint64_t now = vcpu->core->origin + vcpu->core->retired, arrival = now + TICKS(IPI_CYCLES);

	schedule_contend(schedule, vcpu->index, now);
	poll_others(vcpu, arrival);
	for (unsigned other = 0; other < schedule->count; other++) {
		if (other == vcpu->index || !is_addressed(vcpu->icr, other))
			continue;
		ipi_arrivals[other] = arrival;
		schedule_rouse(schedule, other, arrival);
	}
}

/* QEMU delivers an IPI at once. The vCPU may be a turn behind, which is no cost of the IPI. */
uint64_t turns_await_ipi(const struct vcpu *vcpu)
{
	uint64_t now = vcpu->core->origin + vcpu->core->retired,
		 arrival = ipi_arrivals[vcpu->index];

	ipi_arrivals[vcpu->index] = 0;
	return MIN(arrival - MIN(arrival, now), TICKS(IPI_CYCLES));
}
