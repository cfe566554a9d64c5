#include "host/event/ticker.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"

/*
 * Asking whether a vCPU waits for a host CPU takes system calls. They are made only for one that
 * has had this much steal at once within this time.
 */
#define LEAST_STEAL_NS (25 * NS_PER_US)
#define STEAL_MEMORY_NS NS_PER_S

/* To set the alarm takes longer only if the host has preempted the thread. */
#define LONGEST_ARMING_NS (250 * NS_PER_US)

bool ticker_open(struct ticker *ticker, uint64_t mean_ns, int signal)
{
	struct sigevent kick = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = signal };

	kick._sigev_un._tid = ticker->tid = gettid();
	pthread_getcpuclockid(pthread_self(), &ticker->cpu_clock);
	if (timer_create(CLOCK_MONOTONIC, &kick, &ticker->alarm) < 0)
		return false;
	vcpu_clock_open(&ticker->clock, gettid());
	vcpu_timer_init(&ticker->timer, &ticker->clock, 1, mean_ns, true);
	ticker->state = TICKER_OFF;
	return true;
}

void ticker_close(struct ticker *ticker)
{
	if (ticker->state == TICKER_CLOSED)
		return;
	ticker->suspect_until_ns = 0;
	timer_delete(ticker->alarm);
	vcpu_clock_close(&ticker->clock);
	ticker->state = TICKER_CLOSED;
}

struct tick ticker_read(struct ticker *ticker, bool is_halted, uint64_t halted_ns)
{
	const struct vcpu_clock *clock = &ticker->clock;
	struct vcpu_timer *timer = &ticker->timer;
	uint64_t now_ns = clock_now_ns();
	struct tick tick;

	if (ticker->state != TICKER_ARMED || now_ns < timer->deadline_ns)
		return (struct tick){ 0 };
	ticker->state = TICKER_FIRED;
	ticker->fired_ns = now_ns;
	ticker->was_retry =
		clock->ran_ns && clock->absent_ns && clock->ran_ns + LEAST_STEAL_NS > timer->due_ns;
	vcpu_timer_account(timer, now_ns, is_halted, halted_ns);
	if (clock->absent_ns >= LEAST_STEAL_NS)
		ticker->suspect_until_ns = now_ns + STEAL_MEMORY_NS;
	/*
	 * A signal that waited for the thread finds it where the host took its CPU away, which is
	 * no random place.
	 */
	if (!is_halted &&
	    (clock->ran_ns < timer->due_ns ||
	     clock->absent_ns > MAX(timer->due_ns / VCPU_CLOCK_SLACK, LEAST_STEAL_NS)))
		vcpu_timer_postpone(timer);
	vcpu_timer_take(timer, &tick);
	return tick;
}

/* "TID (NAME) STATE ..." */
static bool is_runnable(pid_t tid)
{
	char path[64], text[64] = "";
	const char *name_end;
	int fd;

	(void)snprintf(path, sizeof(path), "/proc/self/task/%d/stat", tid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	name_end = read(fd, text, sizeof(text) - 1) > 0 ? strrchr(text, ')') : NULL;
	close(fd);
	return name_end && strncmp(name_end, ") R", 3) == 0;
}

/*
 * The timer's interrupt makes the scheduler see that a thread's slice is over, and so does reading
 * its CPU time. So a wait just before or after the tick counts too.
 */
static bool was_just_preempted(const struct ticker *ticker)
{
	uint64_t used_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - ticker->clock.resumed.cpu_ns;

	return ticker->state == TICKER_FIRED &&
	       (ticker->was_retry || clock_now_ns() - ticker->fired_ns + ticker->clock.absent_ns >
					     used_ns + LEAST_STEAL_NS);
}

bool ticker_finds_waiting(const struct ticker *own, const struct ticker *other, bool is_awake)
{
	uint64_t used_ns;

	if (other == own || clock_now_ns() > other->suspect_until_ns)
		return false;
	/* The CPU time of a thread that is on a CPU differs at each reading. */
	used_ns = clock_read_ns(other->cpu_clock);
	if (clock_read_ns(other->cpu_clock) == used_ns && (is_awake || is_runnable(other->tid)))
		return true;
	/* It may have been waiting for the very CPU that it has just had from us. */
	return was_just_preempted(own);
}

/*
 * Setting the alarm takes microseconds, in which the vCPU stands where it was stopped. After a wait
 * for a host CPU that is the entry of the guest's tick. So the vCPU's time starts afterwards, and
 * the alarm is later by as much as this is likely to take.
 */
static void arm(struct ticker *ticker, enum timer_order order)
{
	struct vcpu_timer *timer = &ticker->timer;
	uint64_t left_ns = vcpu_timer_prepare(timer, order), start_ns = clock_now_ns();
	uint64_t *arming_ns = ticker->arming_ns;

	timer->deadline_ns = start_ns + MIN(arming_ns[0], arming_ns[1]) + left_ns;
	timer_settime(ticker->alarm, TIMER_ABSTIME,
		      &(struct itimerspec){ .it_value = clock_timespec(timer->deadline_ns) }, NULL);
	vcpu_timer_resume(timer);
	arming_ns[1] = arming_ns[0];
	arming_ns[0] = MIN(ticker->clock.resumed_ns - start_ns, LONGEST_ARMING_NS);
}

void ticker_obey(struct ticker *ticker, enum timer_order order)
{
	enum ticker_state state = order == TIMER_STOP ? TICKER_OFF : TICKER_ARMED;

	if (order == TIMER_STOP)
		ticker->suspect_until_ns = NEVER;
	else if (order == TIMER_RESTART || ticker->state == TICKER_OFF)
		ticker->suspect_until_ns = clock_now_ns() + STEAL_MEMORY_NS;
	if (state == ticker->state && order != TIMER_RESTART)
		return;
	ticker->state = state;
	if (state == TICKER_ARMED)
		return arm(ticker, order);
	vcpu_timer_set(&ticker->timer, TIMER_STOP);
	timer_settime(ticker->alarm, TIMER_ABSTIME, &(struct itimerspec){ 0 }, NULL);
}
