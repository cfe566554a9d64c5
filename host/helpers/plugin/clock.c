#include "host/helpers/plugin/clock.h"

#include "base/clock.h"

#define POLL_NS (2 * NS_PER_MS)

struct model_clock model_clock;

void clock_halt(unsigned vcpu, uint64_t next_gva, bool is_last)
{
	plugin_note_halt(vcpu, next_gva);
	shared->stops[vcpu].halted = true;
	model_clock.was_idle = is_last;
	clock_publish();
}

/*
 * Lets @ns of idle time, which QEMU has skipped, pass on the host. The host sees the vCPU as halted
 * meanwhile. Input for the guest or a kick ends the sleep early.
 */
static void sleep_for(struct tcg_stop *stop, struct icount icount, uint64_t ns)
{
	uint64_t end_ns = clock_now_ns() + ns, inputs = shared->late_inputs;

	stop->halted = true;
	for (uint64_t now_ns; (now_ns = clock_now_ns()) < end_ns &&
			      shared->channels->turn != TCG_TURN_END &&
			      shared->late_inputs == inputs && !icount_is_kicked(icount);) {
		struct timespec pause = clock_timespec(MIN(end_ns - now_ns, POLL_NS));

		nanosleep(&pause, NULL);
	}
	stop->halted = false;
}

/* Under -icount the TSC runs at 1 GHz, from 0. */
uint64_t clock_counter_ns(const struct cpu *cpu)
{
	return cpu_register(cpu, GPR_DX) << 32 | (uint32_t)cpu_register(cpu, GPR_AX);
}

void clock_follow(unsigned vcpu, const struct cpu *cpu, struct icount icount)
{
	uint64_t ns = clock_counter_ns(cpu);
	uint64_t known_ns = model_clock.ticks / TICKS_PER_NS;

	if (model_clock.was_idle)
		ns += model_clock.lead_ns;
	else
		model_clock.lead_ns = known_ns - MIN(known_ns, ns);
	if (ns > known_ns && ns < UINT64_MAX / TICKS_PER_NS) {
		if (model_clock.was_idle && shared->paces_sleep)
			sleep_for(&shared->stops[vcpu], icount, ns - known_ns);
		model_clock.ticks = ns * TICKS_PER_NS;
	}
	clock_publish();
	model_clock.was_idle = false;
}
