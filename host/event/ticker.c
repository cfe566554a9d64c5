#include "host/event/ticker.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"

/* A vCPU that has not been robbed of this much for this long is not worth a system call. */
#define LEAST_THEFT_NS (25 * NS_PER_US)
#define THEFT_MEMORY_NS NS_PER_S

bool ticker_open(struct ticker *ticker, uint64_t mean_ns, int signal)
{
	struct sigevent kick = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = signal };

	kick._sigev_un._tid = ticker->tid = gettid();
	pthread_getcpuclockid(pthread_self(), &ticker->cpu_clock);
	if (timer_create(CLOCK_MONOTONIC, &kick, &ticker->timer) < 0)
		return false;
	vcpu_clock_open(&ticker->clock, gettid());
	jitter_init(&ticker->jitter, mean_ns);
	ticker->state = TICKER_OFF;
	return true;
}

void ticker_close(struct ticker *ticker)
{
	if (ticker->state == TICKER_CLOSED)
		return;
	ticker->suspect_until_ns = 0;
	timer_delete(ticker->timer);
	vcpu_clock_close(&ticker->clock);
	ticker->state = TICKER_CLOSED;
}

struct tick ticker_read(struct ticker *ticker, bool is_halted, uint64_t halted_ns)
{
	uint64_t now_ns = clock_now_ns();
	struct vcpu_clock *clock = &ticker->clock;
	struct tick tick;

	if (ticker->state != TICKER_ARMED || now_ns < ticker->deadline_ns)
		return (struct tick){ 0 };
	ticker->state = TICKER_FIRED;
	ticker->fired_ns = now_ns;
	ticker->was_retry = clock->ran_ns && clock->ran_ns + LEAST_THEFT_NS > ticker->due_ns;
	ticker->absent_ns = vcpu_clock_account(
		clock, (struct vcpu_interval){ now_ns, is_halted ? now_ns - ticker->deadline_ns : 0,
					       halted_ns });
	if (ticker->absent_ns >= LEAST_THEFT_NS)
		ticker->suspect_until_ns = now_ns + THEFT_MEMORY_NS;
	/*
	 * A signal that waited for the thread finds it where the host took its CPU away, which is
	 * no random place. Periods have no memory, so it is fair to go on, or to draw another.
	 */
	if (!is_halted &&
	    (clock->ran_ns < ticker->due_ns ||
	     ticker->absent_ns > MAX(ticker->due_ns / VCPU_CLOCK_SLACK, LEAST_THEFT_NS))) {
		if (clock->ran_ns >= ticker->due_ns)
			ticker->due_ns = clock->ran_ns + jitter_next(&ticker->jitter);
		return vcpu_clock_take(clock, UINT64_MAX);
	}
	tick = vcpu_clock_take(clock, ticker->due_ns);
	if (tick.weight_ns)
		ticker->due_ns = jitter_next(&ticker->jitter);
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
	       (ticker->was_retry ||
		clock_now_ns() - ticker->fired_ns + ticker->absent_ns > used_ns + LEAST_THEFT_NS);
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

static void set_deadline(struct ticker *ticker, uint64_t deadline_ns)
{
	ticker->deadline_ns = deadline_ns;
	ticker->state = deadline_ns ? TICKER_ARMED : TICKER_OFF;
	timer_settime(ticker->timer, TIMER_ABSTIME,
		      &(struct itimerspec){ .it_value = clock_timespec(deadline_ns) }, NULL);
}

void ticker_obey(struct ticker *ticker, enum timer_order order)
{
	struct vcpu_clock *clock = &ticker->clock;

	if (order == TIMER_STOP) {
		if (ticker->state != TICKER_OFF)
			set_deadline(ticker, 0);
		ticker->suspect_until_ns = UINT64_MAX;
		return;
	}
	if (order == TIMER_RESTART || ticker->state == TICKER_OFF) {
		vcpu_clock_reset(clock);
		ticker->suspect_until_ns = clock_now_ns() + THEFT_MEMORY_NS;
		ticker->due_ns = jitter_first(&ticker->jitter);
	} else if (ticker->state == TICKER_ARMED) {
		return;
	}
	vcpu_clock_resume(clock);
	set_deadline(ticker,
		     clock->resumed_ns + ticker->due_ns - MIN(clock->ran_ns, ticker->due_ns));
}
