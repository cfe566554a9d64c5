#include "host/helpers/plugin/clock.h"

#include "base/clock.h"

#define POLL_NS (2 * NS_PER_MS)

struct guest_clock guest_clock;

void clock_halt(unsigned vcpu, uint64_t next_gva)
{
	hold_note_halt(vcpu, next_gva);
	shared->holds[vcpu].halted = true;
	guest_clock.was_idle = --guest_clock.awake == 0;
	clock_publish();
}

void clock_wake(unsigned vcpu)
{
	shared->holds[vcpu].halted = false;
	guest_clock.awake++;
}

/* To the host the guest is still idle meanwhile. Input that it waits for ends the sleep. */
static void sleep_for(struct tcg_hold *hold, struct budget budget, uint64_t ns)
{
	uint64_t end_ns = clock_now_ns() + ns, inputs = shared->late_inputs;

	hold->halted = true;
	for (uint64_t now_ns; (now_ns = clock_now_ns()) < end_ns && hold->turn != TCG_TURN_END &&
			      shared->late_inputs == inputs && !budget_is_kicked(budget);) {
		struct timespec pause = clock_timespec(MIN(end_ns - now_ns, POLL_NS));

		nanosleep(&pause, NULL);
	}
	hold->halted = false;
}

/* Under -icount the counter runs at 1 GHz, from 0. */
uint64_t clock_counter_ns(const struct cpu *cpu)
{
	return cpu_register(cpu, GPR_DX) << 32 | (uint32_t)cpu_register(cpu, GPR_AX);
}

void clock_follow(unsigned vcpu, const struct cpu *cpu, struct budget budget)
{
	uint64_t ns = clock_counter_ns(cpu);
	uint64_t known_ns = guest_clock.ticks / TICKS_PER_NS;

	if (guest_clock.was_idle)
		ns += guest_clock.lead_ns;
	else
		guest_clock.lead_ns = known_ns - MIN(known_ns, ns);
	if (ns > known_ns && ns < UINT64_MAX / TICKS_PER_NS) {
		if (guest_clock.was_idle && shared->paces_sleep)
			sleep_for(&shared->holds[vcpu], budget, ns - known_ns);
		guest_clock.ticks = ns * TICKS_PER_NS;
	}
	clock_publish();
	guest_clock.was_idle = false;
}
