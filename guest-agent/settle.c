/*
 * How long a boot took must not change what its command costs. So the command starts once the
 * boot's last work is done, and always at the same place between the kernel's periodic timers.
 */
#include <stdlib.h>

#include "guest-agent/clock.h"
#include "guest-agent/guest.h"

#define LEAST_WAIT_NS (NS_PER_S / 2)
#define INTO_SECOND_NS (NS_PER_S / 10) /* many timers are rounded to whole seconds */
#define LONGEST_TICK_NS (NS_PER_S / 50)

static void spin_to_tick(void)
{
	long tick_ns = now_ns(CLOCK_MONOTONIC_COARSE);

	for (long end_ns = now_ns(CLOCK_MONOTONIC) + LONGEST_TICK_NS;
	     now_ns(CLOCK_MONOTONIC_COARSE) == tick_ns && now_ns(CLOCK_MONOTONIC) < end_ns;)
		;
}

void settle(const struct job *job)
{
	const char *delay_us = job_next(job, JOB_SETTLE, NULL);
	struct timespec wake = { (now_ns(CLOCK_MONOTONIC) + LEAST_WAIT_NS) / NS_PER_S + 1,
				 INTO_SECOND_NS };

	if (!delay_us || clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL) != 0)
		return;
	spin_to_tick();
	for (long end_ns = now_ns(CLOCK_MONOTONIC) + strtol(delay_us, NULL, 10) * 1000;
	     now_ns(CLOCK_MONOTONIC) < end_ns;)
		;
}
