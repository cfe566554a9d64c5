#include "host/qemu/stub_trigger.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/error.h"
#include "host/event/pause_limit.h"
#include "host/guest/dispatch.h"
#include "x86/insn.h"
#include "x86/rewind.h"

/* How long a change of mode waits for a stub that does not answer. */
#define MODE_CHANGE_TIMEOUT_US (20 * G_USEC_PER_SEC)

#define PAUSED_POLL_NS (100 * NS_PER_MS)
#define MAX_MEAN_PERIOD_NS NS_PER_S

/* Pauses vary much in length, so the rate aims at this share of the limit. */
#define PAUSE_LIMIT_MARGIN 0.85

struct stub_trigger {
	struct dispatch dispatch;
	struct stub_guest guest;
	GThread *thread;
	int lost_fd;

	/* The thread's own. */
	struct vcpu_timer timer;
	uint64_t least_mean_ns;
	struct pause_limit limit;
	uint64_t watched_until_ns;
	uint64_t paused_poll_ns; /* not 0 while someone else has the guest paused */
	struct regs *regs;
	struct tick *ticks;

	GMutex lock; /* guards all below */
	GCond changed;
	enum target_mode wanted_mode;
	enum target_mode mode;
	bool ending;
};

bool stub_watch_end(int gdb_fd, int *end_fd, int *lost_fd, GError **error)
{
	struct epoll_event hangup = { .events = EPOLLRDHUP }, lost = { .events = EPOLLIN };

	*end_fd = epoll_create1(EPOLL_CLOEXEC);
	*lost_fd = eventfd(0, EFD_CLOEXEC);
	if (epoll_ctl(*end_fd, EPOLL_CTL_ADD, gdb_fd, &hangup) < 0 ||
	    epoll_ctl(*end_fd, EPOLL_CTL_ADD, *lost_fd, &lost) < 0)
		return fail(error, "cannot watch QEMU: %s", g_strerror(errno));
	return true;
}

struct stub_trigger *stub_trigger_new(const struct target_config *config,
				      const struct stub_guest *guest)
{
	struct stub_trigger *trigger = g_new0(struct stub_trigger, 1);

	dispatch_init(&trigger->dispatch, config, guest->tids[0]);
	trigger->guest = *guest;
	trigger->least_mean_ns = config->events->timer_period_ns;
	trigger->limit = (struct pause_limit){ guest->pauses,
					       .share = PAUSE_LIMIT_MARGIN * guest->max_pause };
	trigger->regs = g_new0(struct regs, guest->vcpus);
	trigger->ticks = g_new0(struct tick, guest->vcpus);
	vcpu_timer_init(&trigger->timer, g_new0(struct vcpu_clock, guest->vcpus), guest->vcpus,
			trigger->least_mean_ns, guest->starts_stopped);
	for (unsigned i = 0; i < guest->vcpus; i++)
		vcpu_clock_open(&trigger->timer.clocks[i], guest->tids[i]);
	return trigger;
}

void stub_trigger_free(struct stub_trigger *trigger)
{
	if (!trigger)
		return;
	stub_trigger_join(trigger);
	for (unsigned i = 0; i < trigger->timer.count; i++)
		vcpu_clock_close(&trigger->timer.clocks[i]);
	g_free(trigger->timer.clocks);
	g_free(trigger->regs);
	g_free(trigger->ticks);
	g_free(trigger);
}

static void visit_vcpu(struct stub_trigger *trigger, unsigned index)
{
	struct vcpu_stop stop = { .vcpu = index,
				  .regs = trigger->regs[index],
				  .halted = gdb_is_halted(trigger->guest.gdb, index),
				  .another_waits =
					  vcpu_timer_another_waits(&trigger->timer, index) };
	struct paging paging;

	/* The firmware parks the other CPUs until the kernel starts them. */
	stop.started = !index || !stop.halted || regs_long_mode(&stop.regs);
	if (regs_long_mode(&stop.regs) && !stop.halted) {
		paging_enter(&paging, sampler_ram(trigger->dispatch.sampler), &stop.regs);
		rewind_interrupt(&paging, &stop.regs);
		stop.halted = insn_ends_idle(&paging, &stop.regs);
	}
	dispatch_take_tick(&trigger->dispatch, trigger->mode, &stop, trigger->ticks[index]);
}

/* Each period ends in one pause, so the mean period is the gap between pauses. */
static void limit_rate(struct stub_trigger *trigger)
{
	uint64_t now_ns = clock_now_ns();
	double gap_ns;

	trigger->guest.pauses->watched_ns += now_ns - trigger->watched_until_ns;
	trigger->watched_until_ns = now_ns;
	if (trigger->limit.share <= 0)
		return;
	gap_ns = pause_limit_update(&trigger->limit).wanted_ns;
	trigger->timer.jitter.mean_ns =
		MAX((uint64_t)MIN(gap_ns, MAX_MEAN_PERIOD_NS), trigger->least_mean_ns);
}

static bool resume(struct stub_trigger *trigger)
{
	const struct stub_guest *guest = &trigger->guest;

	if (!gdb_continue(trigger->guest.gdb))
		return false;
	vcpu_timer_set(&trigger->timer, TIMER_CONTINUE);
	if (guest->resumed && guest->resumed(guest->context))
		vcpu_timer_set(&trigger->timer, TIMER_RESTART);
	if (guest->pauses)
		limit_rate(trigger);
	return true;
}

static enum gdb_stop stop_guest(struct stub_trigger *trigger)
{
	enum gdb_stop stop = gdb_stop(trigger->guest.gdb, trigger->regs);

	if (stop == GDB_WAS_PAUSED && !trigger->guest.is_running)
		stop = GDB_STOPPED;
	trigger->paused_poll_ns = stop == GDB_WAS_PAUSED ? clock_now_ns() + PAUSED_POLL_NS : 0;
	if (trigger->guest.stopped)
		trigger->guest.stopped(trigger->guest.context);
	return stop;
}

static bool tick(struct stub_trigger *trigger)
{
	uint64_t stopped_ns = clock_now_ns();
	enum gdb_stop stop = stop_guest(trigger);

	if (stop != GDB_STOPPED)
		return stop != GDB_LOST;
	vcpu_timer_account(&trigger->timer, stopped_ns, false, VCPU_HALTS_UNKNOWN);
	vcpu_timer_take(&trigger->timer, trigger->ticks);
	for (unsigned i = 0; i < trigger->timer.count; i++)
		visit_vcpu(trigger, i);
	return resume(trigger);
}

/* A thread's CPU time can be read exactly only while it sleeps, hence the stop. */
static bool begin_stops(struct stub_trigger *trigger)
{
	enum gdb_stop stop;

	/* Asking the stub would, for a moment, make someone else's pause look like ours. */
	if (trigger->paused_poll_ns && !trigger->guest.is_running(trigger->guest.context)) {
		trigger->paused_poll_ns = clock_now_ns() + PAUSED_POLL_NS;
		return true;
	}
	trigger->watched_until_ns = clock_now_ns();
	stop = stop_guest(trigger);
	if (stop != GDB_STOPPED)
		return stop != GDB_LOST;
	vcpu_timer_set(&trigger->timer, TIMER_RESTART);
	return resume(trigger);
}

static bool needs_stops(const struct stub_trigger *trigger, enum target_mode mode)
{
	return mode == TARGET_LOOK || (mode == TARGET_SAMPLE && trigger->dispatch.timer_events);
}

/* Waits for the next thing to do and does it, without the lock while it talks to QEMU. */
static bool step(struct stub_trigger *trigger)
{
	uint64_t next_stop_ns = trigger->paused_poll_ns ?: trigger->timer.deadline_ns;
	enum target_mode wanted = trigger->wanted_mode;
	bool alive = true;

	if (wanted == trigger->mode && !needs_stops(trigger, wanted)) {
		g_cond_wait(&trigger->changed, &trigger->lock);
		return true;
	}
	if (wanted == trigger->mode && g_cond_wait_until(&trigger->changed, &trigger->lock,
							 (gint64)(next_stop_ns / NS_PER_US) + 1))
		return true;
	g_mutex_unlock(&trigger->lock);
	if (wanted == trigger->mode && !trigger->paused_poll_ns)
		alive = tick(trigger);
	else if (needs_stops(trigger, wanted))
		alive = begin_stops(trigger);
	g_mutex_lock(&trigger->lock);
	if (trigger->mode != wanted)
		g_cond_broadcast(&trigger->changed);
	trigger->mode = wanted;
	return alive;
}

static void *run(void *argument)
{
	struct stub_trigger *trigger = argument;
	LOCKED(&trigger->lock);
	bool alive = true;

	/* Slack would let the host serve our timer together with QEMU's for the guest's tick. */
	prctl(PR_SET_TIMERSLACK, 1);
	if (trigger->guest.starts_stopped) {
		trigger->mode = trigger->wanted_mode;
		vcpu_timer_set(&trigger->timer, TIMER_RESTART);
		alive = resume(trigger);
	}
	while (alive && !trigger->ending)
		alive = step(trigger);
	if (!trigger->ending)
		eventfd_write(trigger->lost_fd, 1);
	trigger->ending = true;
	g_cond_broadcast(&trigger->changed);
	return NULL;
}

void stub_trigger_start(struct stub_trigger *trigger, int lost_fd)
{
	trigger->lost_fd = lost_fd;
	trigger->thread = g_thread_new("sampler", run, trigger);
}

void stub_trigger_set_mode(struct stub_trigger *trigger, enum target_mode mode)
{
	LOCKED(&trigger->lock);
	gint64 deadline = g_get_monotonic_time() + MODE_CHANGE_TIMEOUT_US;

	trigger->wanted_mode = mode;
	g_cond_broadcast(&trigger->changed);
	while (trigger->thread && !trigger->ending && trigger->mode != mode &&
	       g_cond_wait_until(&trigger->changed, &trigger->lock, deadline))
		;
}

void stub_trigger_join(struct stub_trigger *trigger)
{
	g_mutex_lock(&trigger->lock);
	trigger->ending = true;
	g_cond_broadcast(&trigger->changed);
	g_mutex_unlock(&trigger->lock);
	if (trigger->thread)
		g_thread_join(g_steal_pointer(&trigger->thread));
}
