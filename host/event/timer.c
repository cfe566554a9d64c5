#include "host/event/timer.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"

#define FIRST_PERIOD_NS (100 * NS_PER_US)
#define MAX_PERIODS 8
#define SAMPLES_AVERAGED 32
#define SAMPLES_PER_STEP 16

void jitter_init(struct jitter *jitter, uint64_t mean_ns)
{
	jitter->mean_ns = mean_ns;
	if (getrandom(jitter->state, sizeof(jitter->state), GRND_NONBLOCK) < 0)
		jitter->state[2] = (unsigned short)clock_now_ns();
}

uint64_t jitter_next(struct jitter *jitter)
{
	double periods = -log1p(-erand48(jitter->state));

	return (uint64_t)((double)jitter->mean_ns * MIN(periods, MAX_PERIODS)) + 1;
}

void vcpu_clock_open(struct vcpu_clock *clock, pid_t tid)
{
	char path[64];

	(void)snprintf(path, sizeof(path), "/proc/%d/task/%d/schedstat", tid, tid);
	*clock = (struct vcpu_clock){
		.schedstat_fd = open(path, O_RDONLY | O_CLOEXEC),
		.own_thread = tid == gettid(),
	};
}

void vcpu_clock_close(struct vcpu_clock *clock)
{
	if (clock->schedstat_fd >= 0)
		close(clock->schedstat_fd);
	clock->schedstat_fd = -1;
}

struct thread_times vcpu_clock_read(const struct vcpu_clock *clock)
{
	struct thread_times times;
	char text[96] = "", *rest;

	if (pread(clock->schedstat_fd, text, sizeof(text) - 1, 0) <= 0)
		return (struct thread_times){ 0 };
	times.cpu_ns = strtoull(text, &rest, 10);
	times.wait_ns = strtoull(rest, NULL, 10);
	return times;
}

static void reset_clock(struct vcpu_clock *clock)
{
	clock->resumed = vcpu_clock_read(clock);
	clock->ran_ns = clock->stolen_ns = clock->samples = 0;
	clock->owed_ns = 0;
}

static void resume_clock(struct vcpu_clock *clock)
{
	if (clock->own_thread)
		clock->resumed.cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
	clock->resumed_ns = clock_now_ns();
}

/* What the thread has used since it was resumed. */
static struct thread_times measure(struct vcpu_clock *clock, uint64_t wall_ns)
{
	struct thread_times before = clock->resumed, *now = &clock->resumed;

	if (clock->own_thread) {
		now->cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
		/* A thread that kept its CPU did not wait, so most samples skip the file. */
		if (now->cpu_ns - before.cpu_ns < wall_ns - wall_ns / 64)
			now->wait_ns = vcpu_clock_read(clock).wait_ns;
	} else {
		*now = vcpu_clock_read(clock);
	}
	if (!now->cpu_ns)
		return (struct thread_times){ .cpu_ns = wall_ns };
	return (struct thread_times){ now->cpu_ns - before.cpu_ns, now->wait_ns - before.wait_ns };
}

static void account(struct vcpu_clock *clock, uint64_t stopped_ns, uint64_t late_ns,
		    uint64_t halted_ns)
{
	uint64_t wall_ns = stopped_ns - MIN(clock->resumed_ns, stopped_ns);
	struct thread_times used = measure(clock, wall_ns);
	uint64_t absent_ns = wall_ns - MIN(used.cpu_ns, wall_ns);
	uint64_t stolen_ns = MIN(used.wait_ns - MIN(used.wait_ns, late_ns), absent_ns);
	/*
	 * The sample stands for the halts too, whatever it finds: the share of samples that find
	 * the vCPU halted is then the share of time that it was.
	 */
	uint64_t own_ns = MIN(wall_ns - stolen_ns, used.cpu_ns + halted_ns);

	clock->stolen_ns += stolen_ns;
	clock->ran_ns += own_ns;
	clock->absent_ns = wall_ns - own_ns;
	clock->was_waiting = clock->absent_ns > wall_ns / VCPU_CLOCK_SLACK;
}

static uint64_t weigh_sample(struct vcpu_clock *clock)
{
	/* The first period is short on purpose, so the mean starts afresh with the second. */
	uint64_t averaged = MIN(MAX(clock->samples, 1), SAMPLES_AVERAGED);
	int64_t mean_ns;

	clock->mean_ns =
		(clock->mean_ns * (averaged - 1) + clock->ran_ns + averaged / 2) / averaged;
	mean_ns = (int64_t)clock->mean_ns;
	if (averaged < SAMPLES_AVERAGED || clock->samples % SAMPLES_PER_STEP == 0)
		clock->weight_ns =
			(uint64_t)(mean_ns + MAX(clock->owed_ns / SAMPLES_AVERAGED, -mean_ns / 2));
	clock->owed_ns += mean_ns - (int64_t)clock->weight_ns;
	clock->samples++;
	clock->ran_ns = 0;
	return clock->weight_ns;
}

struct tick vcpu_clock_take(struct vcpu_clock *clock, uint64_t due_ns)
{
	struct tick tick = { 0 };

	if (clock->stolen_ns > MAX(clock->weight_ns, FIRST_PERIOD_NS)) {
		tick.stolen_ns = clock->stolen_ns;
		clock->stolen_ns = 0;
	}
	if (clock->ran_ns >= due_ns - due_ns / VCPU_CLOCK_SLACK)
		tick.weight_ns = weigh_sample(clock);
	return tick;
}

void vcpu_timer_init(struct vcpu_timer *timer, struct vcpu_clock *clocks, unsigned count,
		     uint64_t mean_ns, bool starts_soon)
{
	*timer = (struct vcpu_timer){ clocks, count, starts_soon, .deadline_ns = NEVER };
	jitter_init(&timer->jitter, mean_ns);
}

static uint64_t longest_run_ns(const struct vcpu_timer *timer)
{
	uint64_t ran_ns = 0;

	for (unsigned i = 0; i < timer->count; i++)
		ran_ns = MAX(ran_ns, timer->clocks[i].ran_ns);
	return ran_ns;
}

static void draw_period(struct vcpu_timer *timer, uint64_t start_ns)
{
	timer->due_ns = start_ns + jitter_next(&timer->jitter);
}

uint64_t vcpu_timer_prepare(struct vcpu_timer *timer, enum timer_order order)
{
	if (order == TIMER_RESTART || timer->deadline_ns == NEVER) {
		for (unsigned i = 0; i < timer->count; i++)
			reset_clock(&timer->clocks[i]);
		draw_period(timer, 0);
		if (timer->starts_soon)
			timer->due_ns = MIN(timer->due_ns, FIRST_PERIOD_NS);
	}
	return timer->due_ns - MIN(longest_run_ns(timer), timer->due_ns);
}

void vcpu_timer_resume(struct vcpu_timer *timer)
{
	for (unsigned i = 0; i < timer->count; i++)
		resume_clock(&timer->clocks[i]);
}

void vcpu_timer_set(struct vcpu_timer *timer, enum timer_order order)
{
	uint64_t left_ns;

	if (order == TIMER_STOP) {
		timer->deadline_ns = NEVER;
		return;
	}
	left_ns = vcpu_timer_prepare(timer, order);
	vcpu_timer_resume(timer);
	timer->deadline_ns = timer->clocks->resumed_ns + left_ns;
}

void vcpu_timer_account(struct vcpu_timer *timer, uint64_t stopped_ns, bool is_halted,
			uint64_t halted_ns)
{
	timer->has_expired = stopped_ns >= timer->deadline_ns;
	timer->waiting = 0;
	for (unsigned i = 0; i < timer->count; i++) {
		account(&timer->clocks[i], stopped_ns,
			is_halted && timer->has_expired ? stopped_ns - timer->deadline_ns : 0,
			halted_ns);
		timer->waiting += timer->clocks[i].was_waiting;
	}
}

void vcpu_timer_take(struct vcpu_timer *timer, struct tick *ticks)
{
	bool sampled = false;

	for (unsigned i = 0; i < timer->count; i++) {
		ticks[i] = vcpu_clock_take(&timer->clocks[i],
					   timer->has_expired ? timer->due_ns : NEVER);
		sampled |= ticks[i].weight_ns != 0;
	}
	if (sampled)
		draw_period(timer, 0);
}

void vcpu_timer_postpone(struct vcpu_timer *timer)
{
	timer->has_expired = false;
	if (longest_run_ns(timer) >= timer->due_ns)
		draw_period(timer, longest_run_ns(timer));
}

void vcpu_timer_skip(struct vcpu_timer *timer)
{
	if (timer->deadline_ns == NEVER)
		return;
	for (unsigned i = 0; i < timer->count; i++)
		timer->clocks[i].resumed = vcpu_clock_read(&timer->clocks[i]);
	draw_period(timer, longest_run_ns(timer));
	vcpu_timer_set(timer, TIMER_CONTINUE);
}
