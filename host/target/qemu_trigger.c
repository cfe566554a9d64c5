#include "host/target/qemu_trigger.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "host/probe/probes.h"
#include "host/profile/clock.h"
#include "host/target/timer.h"
#include "x86/error.h"
#include "x86/insn.h"

/* How long a change of mode waits for a stub that does not answer. */
#define MODE_CHANGE_TIMEOUT_US (20 * G_USEC_PER_SEC)

#define PAUSED_POLL_NS (100 * NS_PER_MS)
#define MAX_MEAN_PERIOD_NS NS_PER_S

struct trigger_vcpu {
	struct vcpu_clock clock;
	uint64_t halts;
	bool halted;
};

struct qemu_trigger {
	struct sampler *sampler;
	uint32_t events;
	struct gdb *gdb;
	const struct tcg_note *notes;
	const struct qemu_owner *owner;
	struct probes *probes;
	GThread *thread;
	int lost_fd;

	/* The thread's own. */
	struct jitter jitter;
	uint64_t due_ns;
	uint64_t lead_ns; /* how long a vCPU runs on after a stop is asked for */
	uint64_t least_mean_ns;
	uint64_t pause_ns;   /* the recent mean */
	uint64_t counted_ns; /* of the pauses' total, what is in that mean */
	uint64_t watched_until_ns;
	uint64_t paused_poll_ns; /* not 0 while someone else has the guest paused */
	unsigned vcpu_count;
	struct trigger_vcpu *vcpus;
	struct regs *regs;

	GMutex lock; /* guards all below */
	GCond changed;
	enum target_mode wanted_mode;
	enum target_mode mode;
	bool ending;
};

bool qemu_watch_end(int gdb_fd, int *end_fd, int *lost_fd, GError **error)
{
	struct epoll_event hangup = { .events = EPOLLRDHUP }, lost = { .events = EPOLLIN };

	*end_fd = epoll_create1(EPOLL_CLOEXEC);
	*lost_fd = eventfd(0, EFD_CLOEXEC);
	if (epoll_ctl(*end_fd, EPOLL_CTL_ADD, gdb_fd, &hangup) < 0 ||
	    epoll_ctl(*end_fd, EPOLL_CTL_ADD, *lost_fd, &lost) < 0)
		return fail(error, "cannot watch QEMU: %s", g_strerror(errno));
	return true;
}

struct qemu_trigger *qemu_trigger_new(const struct target_config *config,
				      const struct qemu_guest *guest)
{
	struct qemu_trigger *trigger = g_new0(struct qemu_trigger, 1);

	trigger->sampler = config->sampler;
	trigger->events = config->events->timer_events;
	trigger->gdb = guest->gdb;
	trigger->notes = guest->notes;
	trigger->owner = guest->owner;
	trigger->probes = config->probes;
	trigger->least_mean_ns = config->events->timer_period_ns;
	trigger->vcpu_count = guest->vcpus;
	trigger->vcpus = g_new0(struct trigger_vcpu, trigger->vcpu_count);
	trigger->regs = g_new0(struct regs, trigger->vcpu_count);
	jitter_init(&trigger->jitter, config->events->timer_period_ns);
	for (unsigned i = 0; i < trigger->vcpu_count; i++)
		vcpu_clock_open(&trigger->vcpus[i].clock, guest->tids[i]);
	if (trigger->vcpus[0].clock.schedstat_fd < 0)
		g_ptr_array_add(config->notes,
				g_strdup("the vCPU threads have no schedstat file, so time spent "
					 "waiting for a host CPU is charged to the guest"));
	return trigger;
}

void qemu_trigger_free(struct qemu_trigger *trigger)
{
	if (!trigger)
		return;
	qemu_trigger_join(trigger);
	for (unsigned i = 0; i < trigger->vcpu_count; i++)
		vcpu_clock_close(&trigger->vcpus[i].clock);
	g_free(trigger->vcpus);
	g_free(trigger->regs);
	g_free(trigger);
}

/*
 * A stop has to wake two threads before it reaches the vCPU. Unless it is asked for that much
 * earlier, no sample would come soon after another, which hides work as a least period does.
 */
static void learn_lead(struct qemu_trigger *trigger, uint64_t ran_ns, uint64_t meant_ns)
{
	uint64_t overrun_ns = MIN(ran_ns - MIN(ran_ns, meant_ns), trigger->jitter.mean_ns);

	trigger->lead_ns = (15 * trigger->lead_ns + overrun_ns) / 16;
}

/* Returns whether the vCPU had run for its period. */
static bool visit_vcpu(struct qemu_trigger *trigger, unsigned index, uint64_t planned_ns,
		       uint64_t stopped_ns)
{
	const struct tcg_note *note = trigger->notes ? &trigger->notes[index] : NULL;
	struct trigger_vcpu *vcpu = &trigger->vcpus[index];
	struct regs *regs = &trigger->regs[index];
	uint64_t ran_before_ns = vcpu->clock.ran_ns;
	bool was_halted = vcpu->halted;
	uint32_t events = trigger->mode == TARGET_SAMPLE ? trigger->events : 0;
	struct vcpu_interval interval = { .end_ns = stopped_ns };
	struct paging paging;
	uint64_t weight;

	paging_enter(&paging, &trigger->sampler->ram, regs);
	vcpu->halted = gdb_is_halted(trigger->gdb, index);
	/* The firmware parks the other CPUs until Linux starts them. */
	if (index && vcpu->halted && !regs_long_mode(regs))
		events = 0;
	/* With no new halt, and no wait for a probe, it has either run throughout, or slept and
	 * waited only for our sake. */
	if (note && note->halts == vcpu->halts && !trigger->probes) {
		interval.never_halted = !was_halted && !vcpu->halted;
		interval.late_ns = was_halted && vcpu->halted ? UINT64_MAX : 0;
	}
	vcpu_clock_account(&vcpu->clock, interval);
	if (interval.never_halted && planned_ns > vcpu->clock.resumed_ns)
		learn_lead(trigger, vcpu->clock.ran_ns - ran_before_ns,
			   planned_ns - vcpu->clock.resumed_ns);
	vcpu->halts = note ? note->halts : 0;
	weight = vcpu_clock_take(&vcpu->clock,
				 trigger->due_ns - MIN(trigger->due_ns, trigger->lead_ns),
				 trigger->sampler, index, events);
	if (!events)
		sampler_look(trigger->sampler, index, regs);
	if (!weight || !events)
		return weight;
	if (note && !vcpu->halted && note->last_insn == TCG_NOTE_PROBE) {
		sampler_take_state(trigger->sampler, index, SAMPLE_PROBE,
				   (struct trigger){ events, weight });
		return true;
	}
	if (note && !vcpu->halted && regs_long_mode(regs))
		insn_rewind(&paging, tcg_note_gva(note->last_insn), tcg_note_size(note->last_insn),
			    regs);
	sampler_take(trigger->sampler, index, regs, vcpu->halted,
		     (struct trigger){ events, weight });
	return true;
}

static void resume_clocks(struct qemu_trigger *trigger)
{
	for (unsigned i = 0; i < trigger->vcpu_count; i++)
		vcpu_clock_resume(&trigger->vcpus[i].clock);
}

static void restart_clocks(struct qemu_trigger *trigger)
{
	for (unsigned i = 0; i < trigger->vcpu_count; i++)
		vcpu_clock_reset(&trigger->vcpus[i].clock);
	trigger->due_ns =
		trigger->owner ? jitter_next(&trigger->jitter) : jitter_first(&trigger->jitter);
}

/* Aims a little below the limit, and the further below, the more the run so far is over that. */
static void limit_rate(struct qemu_trigger *trigger)
{
	struct pauses *pauses = trigger->owner->pauses;
	uint64_t now_ns = clock_now_ns(), last_ns = pauses->total_ns - trigger->counted_ns;
	double aim = 0.85 * trigger->owner->max_pause, excess, mean_ns;

	pauses->watched_ns += now_ns - trigger->watched_until_ns;
	trigger->watched_until_ns = now_ns;
	trigger->counted_ns += last_ns;
	trigger->pause_ns = trigger->pause_ns ? (7 * trigger->pause_ns + last_ns) / 8 : last_ns;
	if (aim <= 0)
		return;
	excess = MAX((double)pauses->total_ns - aim * (double)pauses->watched_ns, 0);
	mean_ns = ((double)trigger->pause_ns + excess / 4) / aim - (double)trigger->pause_ns;
	trigger->jitter.mean_ns =
		MAX((uint64_t)MIN(mean_ns, MAX_MEAN_PERIOD_NS), trigger->least_mean_ns);
}

static bool resume(struct qemu_trigger *trigger)
{
	const struct qemu_owner *owner = trigger->owner;

	resume_clocks(trigger);
	if (!gdb_continue(trigger->gdb))
		return false;
	if (!owner)
		return true;
	if (owner->resumed(owner->context)) {
		restart_clocks(trigger);
		resume_clocks(trigger);
	}
	limit_rate(trigger);
	return true;
}

static bool has_probes_to_settle(const struct qemu_trigger *trigger)
{
	return trigger->probes && !probes_are_settled(trigger->probes);
}

static enum gdb_stop stop_guest(struct qemu_trigger *trigger)
{
	enum gdb_stop stop = gdb_stop(trigger->gdb, trigger->regs);

	for (unsigned i = 0;
	     stop != GDB_LOST && i < trigger->vcpu_count && has_probes_to_settle(trigger); i++)
		probes_settle(trigger->probes, i, &trigger->regs[i]);
	if (!trigger->owner)
		return stop == GDB_LOST ? stop : GDB_STOPPED;
	trigger->paused_poll_ns = stop == GDB_WAS_PAUSED ? clock_now_ns() + PAUSED_POLL_NS : 0;
	trigger->owner->stopped(trigger->owner->context);
	return stop;
}

/* All vCPUs stop together, so they share one period, which ends when the first has used it up. */
static uint64_t next_stop_ns(const struct qemu_trigger *trigger)
{
	uint64_t ran_ns = 0;

	if (trigger->paused_poll_ns)
		return trigger->paused_poll_ns;

	for (unsigned i = 0; i < trigger->vcpu_count; i++)
		ran_ns = MAX(ran_ns, trigger->vcpus[i].clock.ran_ns);
	return trigger->vcpus[0].clock.resumed_ns + trigger->due_ns -
	       MIN(ran_ns + trigger->lead_ns, trigger->due_ns);
}

static bool tick(struct qemu_trigger *trigger)
{
	uint64_t planned_ns = next_stop_ns(trigger), stopped_ns = clock_now_ns();
	enum gdb_stop stop = stop_guest(trigger);
	bool sampled = false;

	if (stop != GDB_STOPPED)
		return stop != GDB_LOST;
	for (unsigned i = 0; i < trigger->vcpu_count; i++)
		sampled |= visit_vcpu(trigger, i, planned_ns, stopped_ns);
	if (sampled)
		trigger->due_ns = jitter_next(&trigger->jitter);
	return resume(trigger);
}

/* A thread's CPU time can be read exactly only while it sleeps, hence the stop. */
static bool begin_stops(struct qemu_trigger *trigger)
{
	enum gdb_stop stop;

	/* Asking the stub would, for a moment, make someone else's pause look like ours. */
	if (trigger->paused_poll_ns && !trigger->owner->is_running(trigger->owner->context)) {
		trigger->paused_poll_ns = clock_now_ns() + PAUSED_POLL_NS;
		return true;
	}
	trigger->watched_until_ns = clock_now_ns();
	stop = stop_guest(trigger);
	if (stop != GDB_STOPPED)
		return stop != GDB_LOST;
	restart_clocks(trigger);
	return resume(trigger);
}

static bool needs_stops(const struct qemu_trigger *trigger, enum target_mode mode)
{
	return mode == TARGET_LOOK || (mode == TARGET_SAMPLE && trigger->events) ||
	       has_probes_to_settle(trigger);
}

/* Waits for the next thing to do and does it, without the lock while it talks to QEMU. */
static bool step(struct qemu_trigger *trigger)
{
	enum target_mode wanted = trigger->wanted_mode;
	bool alive = true;

	if (wanted == trigger->mode && !needs_stops(trigger, wanted)) {
		g_cond_wait(&trigger->changed, &trigger->lock);
		return true;
	}
	if (wanted == trigger->mode &&
	    g_cond_wait_until(&trigger->changed, &trigger->lock,
			      (gint64)(next_stop_ns(trigger) / NS_PER_US)))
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
	struct qemu_trigger *trigger = argument;
	LOCKED(&trigger->lock);
	bool alive = true;

	/* Slack would let the host serve our timer together with QEMU's for the guest's tick. */
	prctl(PR_SET_TIMERSLACK, 1);
	if (!trigger->owner) {
		trigger->mode = trigger->wanted_mode;
		restart_clocks(trigger);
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

void qemu_trigger_start(struct qemu_trigger *trigger, int lost_fd)
{
	trigger->lost_fd = lost_fd;
	trigger->thread = g_thread_new("sampler", run, trigger);
}

void qemu_trigger_set_mode(struct qemu_trigger *trigger, enum target_mode mode)
{
	LOCKED(&trigger->lock);
	gint64 deadline = g_get_monotonic_time() + MODE_CHANGE_TIMEOUT_US;

	if (trigger->probes)
		probes_want(trigger->probes, mode == TARGET_SAMPLE);
	trigger->wanted_mode = mode;
	g_cond_broadcast(&trigger->changed);
	while (trigger->thread && !trigger->ending && trigger->mode != mode &&
	       g_cond_wait_until(&trigger->changed, &trigger->lock, deadline))
		;
}

void qemu_trigger_join(struct qemu_trigger *trigger)
{
	g_mutex_lock(&trigger->lock);
	trigger->ending = true;
	g_cond_broadcast(&trigger->changed);
	g_mutex_unlock(&trigger->lock);
	if (trigger->thread)
		g_thread_join(g_steal_pointer(&trigger->thread));
}
