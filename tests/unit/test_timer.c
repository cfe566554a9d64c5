/* When vCPUs are sampled, what a sample weighs, and how the rate keeps pauses under a limit. */
#include "tests/unit/unit.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "host/event/pause_limit.h"
#include "host/event/ticker.h"

TEST(the_timer_meets_every_phase_of_a_tick_of_its_own_period)
{
	struct jitter jitter = { .mean_ns = 4000000, .state = { 1, 2, 3 } };
	unsigned phases[10] = { 0 };
	uint64_t now_ns = 0;

	for (unsigned i = 0; i < 20000; i++) {
		now_ns += jitter_next(&jitter);
		phases[now_ns % jitter.mean_ns * 10 / jitter.mean_ns]++;
	}
	assert_in_range(now_ns / 20000, 3900000, 4100000);
	for (size_t i = 0; i < G_N_ELEMENTS(phases); i++)
		assert_in_range(phases[i], 1800, 2200);
}

/* The worst case: the guest starts the same work anew at each sample. */
TEST(what_follows_a_sample_gets_its_share_and_the_weights_add_up)
{
	struct jitter jitter = { .mean_ns = 1000000, .state = { 4, 5, 6 } };
	uint64_t time_ns = 0, weight = 0, early_time_ns = 0, early_weight = 0;
	const uint64_t early_ns = 400000;
	struct vcpu_clock clock = { 0 };

	for (unsigned i = 0; i < 50000; i++) {
		uint64_t due_ns = clock.ran_ns = jitter_next(&jitter);
		uint64_t sample = vcpu_clock_take(&clock, due_ns).weight_ns;

		time_ns += due_ns;
		weight += sample;
		early_time_ns += MIN(due_ns, early_ns);
		early_weight += due_ns < early_ns ? sample : 0;
	}
	assert_in_range(weight, time_ns - time_ns / 1000, time_ns + time_ns / 1000);
	assert_in_range(early_weight, early_time_ns * 95 / 100, early_time_ns * 105 / 100);
}

#define MEAN_NS NS_PER_MS

/* vCPU threads whose schedstat files the test writes. */
struct threads {
	struct vcpu_clock clocks[2];
	struct thread_times times[2];
	struct vcpu_timer timer;
	struct tick ticks[2];
};

static void use_time(struct threads *threads, unsigned vcpu, uint64_t cpu_ns, uint64_t wait_ns)
{
	struct thread_times *times = &threads->times[vcpu];
	g_autofree char *text = NULL;

	times->cpu_ns += cpu_ns;
	times->wait_ns += wait_ns;
	text = g_strdup_printf("%" PRIu64 " %" PRIu64 " 1\n", times->cpu_ns, times->wait_ns);
	assert_true(pwrite(threads->clocks[vcpu].schedstat_fd, text, strlen(text), 0) > 0);
}

/* Starts a timer whose first period is MEAN_NS. */
static void start(struct threads *threads, unsigned count)
{
	*threads = (struct threads){ 0 };
	for (unsigned i = 0; i < count; i++) {
		threads->clocks[i].schedstat_fd = memfd_create("schedstat", MFD_CLOEXEC);
		use_time(threads, i, 1, 0);
	}
	vcpu_timer_init(&threads->timer, threads->clocks, count, MEAN_NS, false);
	vcpu_timer_set(&threads->timer, TIMER_CONTINUE);
	threads->timer.due_ns = MEAN_NS;
	vcpu_timer_set(&threads->timer, TIMER_CONTINUE);
}

static void stop_after(struct threads *threads, uint64_t wall_ns, bool is_halted)
{
	for (unsigned i = 1; i < threads->timer.count; i++)
		threads->clocks[i].resumed_ns = threads->clocks->resumed_ns;
	vcpu_timer_account(&threads->timer, threads->clocks->resumed_ns + wall_ns, is_halted,
			   VCPU_HALTS_UNKNOWN);
}

static void take(struct threads *threads)
{
	vcpu_timer_take(&threads->timer, threads->ticks);
	vcpu_timer_set(&threads->timer, TIMER_CONTINUE);
}

static uint64_t left_ns(const struct threads *threads)
{
	return threads->timer.deadline_ns - threads->clocks->resumed_ns;
}

static void finish(struct threads *threads)
{
	for (unsigned i = 0; i < threads->timer.count; i++)
		vcpu_clock_close(&threads->clocks[i]);
}

TEST(waiting_for_a_host_cpu_is_steal_and_does_not_use_up_the_period)
{
	struct threads threads;

	start(&threads, 1);
	use_time(&threads, 0, 400000, 600000);
	stop_after(&threads, MEAN_NS, false);
	take(&threads);
	assert_int_equal(threads.ticks->stolen_ns, 600000);
	assert_int_equal(threads.ticks->weight_ns, 0);
	assert_int_equal(left_ns(&threads), 600000);

	use_time(&threads, 0, 600000, 0);
	stop_after(&threads, 600000, false);
	take(&threads);
	assert_int_equal(threads.ticks->stolen_ns, 0);
	assert_int_equal(threads.ticks->weight_ns, MEAN_NS);
	finish(&threads);
}

TEST(a_halted_vcpu_that_waits_because_we_woke_it_has_no_steal)
{
	struct threads threads;

	start(&threads, 1);
	use_time(&threads, 0, 0, 500000);
	stop_after(&threads, MEAN_NS + 500000, true);
	take(&threads);
	assert_int_equal(threads.ticks->stolen_ns, 0);
	assert_int_equal(threads.ticks->weight_ns, MEAN_NS + 500000);
	finish(&threads);
}

#define ARMING_NS (200 * NS_PER_US)

static uint64_t arming_end_ns, alarm_ns;

/* Stands in for the C library's, on a host where it is slow. */
int timer_settime(timer_t timer, int flags, const struct itimerspec *value, struct itimerspec *old)
{
	alarm_ns = (uint64_t)value->it_value.tv_sec * NS_PER_S + (uint64_t)value->it_value.tv_nsec;
	g_usleep(ARMING_NS / NS_PER_US);
	arming_end_ns = clock_now_ns();
	return 0;
}

TEST(setting_the_alarm_is_none_of_the_vcpus_time)
{
	struct ticker ticker = { 0 };
	uint64_t start_ns = 0;

	assert_true(ticker_open(&ticker, MEAN_NS, SIGURG));
	for (unsigned i = 0; i < 3; i++) {
		start_ns = clock_now_ns();
		ticker_obey(&ticker, TIMER_RESTART);
	}
	assert_true(ticker.clock.resumed_ns >= arming_end_ns);
	assert_true(alarm_ns >= start_ns + ARMING_NS + ticker.timer.due_ns);
	assert_int_equal(alarm_ns, ticker.timer.deadline_ns);
	ticker_close(&ticker);
}

TEST(a_stop_before_the_deadline_gives_no_sample)
{
	struct threads threads;

	start(&threads, 1);
	use_time(&threads, 0, MEAN_NS - 1, 0);
	stop_after(&threads, MEAN_NS - 1, false);
	take(&threads);
	assert_int_equal(threads.ticks->weight_ns, 0);
	assert_int_equal(left_ns(&threads), 1);
	finish(&threads);
}

TEST(a_postponed_sample_keeps_its_time_and_skipped_time_is_dropped)
{
	struct threads threads;
	uint64_t rest_ns;

	start(&threads, 1);
	use_time(&threads, 0, MEAN_NS, 0);
	stop_after(&threads, MEAN_NS, false);
	vcpu_timer_postpone(&threads.timer);
	take(&threads);
	assert_int_equal(threads.ticks->weight_ns, 0);
	assert_true(left_ns(&threads) > 0);

	use_time(&threads, 0, MEAN_NS, NS_PER_S);
	vcpu_timer_skip(&threads.timer);
	rest_ns = left_ns(&threads);
	stop_after(&threads, rest_ns, false);
	take(&threads);
	assert_int_equal(threads.ticks->weight_ns, MEAN_NS + rest_ns);
	assert_int_equal(threads.ticks->stolen_ns, 0);
	finish(&threads);
}

TEST(of_vcpus_that_stop_together_only_those_that_ran_are_sampled)
{
	struct threads threads;

	start(&threads, 2);
	use_time(&threads, 0, MEAN_NS, 0);
	use_time(&threads, 1, 300000, 700000);
	stop_after(&threads, MEAN_NS, false);
	assert_true(vcpu_timer_another_waits(&threads.timer, 0));
	assert_false(vcpu_timer_another_waits(&threads.timer, 1));
	take(&threads);
	assert_int_equal(threads.ticks[0].weight_ns, MEAN_NS);
	assert_int_equal(threads.ticks[1].weight_ns, 0);
	assert_int_equal(threads.ticks[1].stolen_ns, 700000);
	assert_int_equal(left_ns(&threads), MAX(threads.timer.due_ns, 300000) - 300000);
	finish(&threads);
}

TEST(a_stopped_timer_forgets_its_time_and_can_start_soon)
{
	struct threads threads;

	start(&threads, 1);
	stop_after(&threads, MEAN_NS / 2, false);
	vcpu_timer_set(&threads.timer, TIMER_STOP);
	assert_int_equal(threads.timer.deadline_ns, NEVER);
	threads.timer.starts_soon = true;
	threads.timer.jitter.mean_ns = NS_PER_S;
	vcpu_timer_set(&threads.timer, TIMER_CONTINUE);
	assert_int_equal(threads.clocks->ran_ns, 0);
	assert_in_range(left_ns(&threads), 1, 100 * NS_PER_US);
	finish(&threads);
}

/* Makes @count pauses, each after a gap. */
static struct pause_gaps pause_for(struct pause_limit *limit, struct pauses *pauses, unsigned count,
				   uint64_t pause_ns, double gap_ns)
{
	pauses->count += count;
	pauses->total_ns += count * pause_ns;
	pauses->watched_ns += count * (pause_ns + (uint64_t)gap_ns);
	return pause_limit_update(limit);
}

TEST(the_wanted_gap_gives_pauses_their_share)
{
	struct pauses pauses = { 0 };
	struct pause_limit limit = { &pauses, .share = 0.25 };
	struct pause_gaps gaps = pause_for(&limit, &pauses, 16, 1000, 9000);

	assert_int_equal((uint64_t)gaps.seen_ns, 9000);
	assert_int_equal((uint64_t)gaps.wanted_ns, 3000);
	/* One pause moves the mean by an eighth, and many replace it. */
	assert_int_equal((uint64_t)pause_for(&limit, &pauses, 1, 9000, 0).wanted_ns, 6000);
	assert_int_equal((uint64_t)pause_for(&limit, &pauses, 16, 100, 9000).wanted_ns, 300);
}

TEST(a_pause_that_broke_the_limit_is_made_up_for)
{
	for (unsigned count = 1; count <= 16; count *= 16) {
		struct pauses pauses = { 0 };
		struct pause_limit limit = { &pauses, .share = 0.1 };
		struct pause_gaps gaps = pause_for(&limit, &pauses, 1, 100 * NS_PER_MS, 0);

		for (unsigned i = 0; i < 100; i++)
			gaps = pause_for(&limit, &pauses, count, NS_PER_MS, gaps.wanted_ns);
		assert_true(pauses.total_ns <= pauses.watched_ns / 10);
		assert_in_range((uint64_t)gaps.wanted_ns, 9 * NS_PER_MS - 1, 9010 * NS_PER_US);
	}
}

RUN_TESTS(T(the_timer_meets_every_phase_of_a_tick_of_its_own_period),
	  T(what_follows_a_sample_gets_its_share_and_the_weights_add_up),
	  T(waiting_for_a_host_cpu_is_steal_and_does_not_use_up_the_period),
	  T(a_halted_vcpu_that_waits_because_we_woke_it_has_no_steal),
	  T(setting_the_alarm_is_none_of_the_vcpus_time),
	  T(a_stop_before_the_deadline_gives_no_sample),
	  T(a_postponed_sample_keeps_its_time_and_skipped_time_is_dropped),
	  T(of_vcpus_that_stop_together_only_those_that_ran_are_sampled),
	  T(a_stopped_timer_forgets_its_time_and_can_start_soon),
	  T(the_wanted_gap_gives_pauses_their_share),
	  T(a_pause_that_broke_the_limit_is_made_up_for))
