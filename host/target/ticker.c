#include "host/target/ticker.h"

#include <signal.h>
#include <sys/param.h>
#include <unistd.h>

#include "host/profile/clock.h"

bool ticker_open(struct ticker *ticker, uint64_t mean_ns, int signal)
{
	struct sigevent kick = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = signal };

	kick._sigev_un._tid = gettid();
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
	timer_delete(ticker->timer);
	vcpu_clock_close(&ticker->clock);
	ticker->state = TICKER_CLOSED;
}

struct tick ticker_read(struct ticker *ticker, enum ticker_past past)
{
	uint64_t now_ns = clock_now_ns();
	struct tick tick;

	if (ticker->state != TICKER_ARMED || now_ns < ticker->deadline_ns)
		return (struct tick){ 0 };
	ticker->state = TICKER_FIRED;
	vcpu_clock_account(
		&ticker->clock,
		(struct vcpu_interval){
			.end_ns = now_ns,
			.late_ns = past == TICKER_IS_HALTED ? now_ns - ticker->deadline_ns : 0,
			.never_halted = past == TICKER_RAN,
		});
	tick = vcpu_clock_take(&ticker->clock, ticker->due_ns);
	if (tick.weight_ns)
		ticker->due_ns = jitter_next(&ticker->jitter);
	return tick;
}

static void set_deadline(struct ticker *ticker, uint64_t deadline_ns)
{
	ticker->deadline_ns = deadline_ns;
	ticker->state = deadline_ns ? TICKER_ARMED : TICKER_OFF;
	timer_settime(ticker->timer, TIMER_ABSTIME,
		      &(struct itimerspec){ .it_value = clock_timespec(deadline_ns) }, NULL);
}

void ticker_obey(struct ticker *ticker, enum ticker_order order)
{
	struct vcpu_clock *clock = &ticker->clock;

	if (order == TICKER_STOP) {
		if (ticker->state != TICKER_OFF)
			set_deadline(ticker, 0);
		return;
	}
	if (order == TICKER_RESTART || ticker->state == TICKER_OFF) {
		vcpu_clock_reset(clock);
		ticker->due_ns = jitter_first(&ticker->jitter);
	} else if (ticker->state == TICKER_ARMED) {
		return;
	}
	vcpu_clock_resume(clock);
	set_deadline(ticker,
		     clock->resumed_ns + ticker->due_ns - MIN(clock->ran_ns, ticker->due_ns));
}
