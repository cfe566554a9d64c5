/*
 * How long a boot took must not change what its command costs. So the command starts once the
 * boot's last work is done, and always at the same place between the kernel's periodic timers.
 */
#include "base/clock.h"
#include "guest-agent/guest.h"

#define LEAST_WAIT_NS (NS_PER_S / 2)
#define INTO_SECOND_NS (NS_PER_S / 10) /* many timers are rounded to whole seconds */
#define LONGEST_TICK_NS (NS_PER_S / 50)

static void spin_to_tick(void)
{
	uint64_t tick_ns = clock_read_ns(CLOCK_MONOTONIC_COARSE);

	for (uint64_t end_ns = clock_now_ns() + LONGEST_TICK_NS;
	     clock_read_ns(CLOCK_MONOTONIC_COARSE) == tick_ns && clock_now_ns() < end_ns;)
		;
}

void settle(const struct job *job)
{
	const char *delay_us = job_next(job, JOB_SETTLE, NULL);
	struct timespec wake = clock_timespec(
		((clock_now_ns() + LEAST_WAIT_NS) / NS_PER_S + 1) * NS_PER_S + INTO_SECOND_NS);

	if (!delay_us || clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL) != 0)
		return;
	spin_to_tick();
	for (uint64_t end_ns = clock_now_ns() + strtoull(delay_us, NULL, 10) * NS_PER_US;
	     clock_now_ns() < end_ns;)
		;
}
