#include "host/target/no_stacks/no_stacks.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "host/attach/attachment.h"
#include "host/guest/dispatch.h"

/* Soon enough that a ring does not fill at 60 kHz, and that an address is still its module's. */
#define DRAIN_INTERVAL_MS 5

struct perf_target {
	struct target target;
	struct attachment *attachment;
	const struct event_plan *plan;
	struct dispatch dispatch;
	struct counter_set *vcpus;
	GThread *thread;
	atomic_bool ending;
};

static struct perf_target *self(void *target)
{
	return target;
}

static void *run(void *argument)
{
	struct perf_target *perf = argument;
	/* With no event asked for, only the end of the thread wakes us early. */
	struct pollfd first = { perf->vcpus->counters->fd, 0, 0 };

	for (bool last = false; !last;) {
		last = poll(&first, 1, DRAIN_INTERVAL_MS) > 0 || perf->ending;
		memory_forget(perf->attachment->memory);
		for (unsigned i = 0; i < perf->attachment->domain->vcpus; i++)
			dispatch_take_overflows(&perf->dispatch,
						&(struct vcpu_stop){ i,
								     perf->attachment->kernel_regs,
								     .runs_on = true },
						&perf->vcpus[i]);
		attachment_follow(perf->attachment, perf->dispatch.sampler);
	}
	eventfd_write(perf->target.end_fd, 1);
	return NULL;
}

static void destroy(struct target *target)
{
	for (unsigned i = 0; i < self(target)->attachment->domain->vcpus; i++)
		counter_set_close(&self(target)->vcpus[i]);
	g_free(self(target)->vcpus);
	fd_close(&target->end_fd);
	g_free(target);
}

static struct target *create(const struct target_config *config, GError **error)
{
	struct perf_target *perf = g_new0(struct perf_target, 1);

	perf->attachment = attachment_of(config->guest);
	perf->target = (struct target){ &target_no_stacks, memory_pages(perf->attachment->memory),
					eventfd(0, EFD_CLOEXEC), .notes = config->notes };
	perf->plan = config->events;
	perf->dispatch.sampler = config->sampler;
	perf->vcpus = g_new0(struct counter_set, perf->attachment->domain->vcpus);
	for (unsigned i = 0; i < perf->attachment->domain->vcpus; i++) {
		pid_t tid = perf->attachment->domain->tids[i];

		if (!pinning_check(&perf->plan->pinning, tid, error) ||
		    !counter_set_open(&perf->vcpus[i], perf->plan, tid, 0, false, error)) {
			destroy(&perf->target);
			return NULL;
		}
	}
	return &perf->target;
}

static void set_mode(struct target *target, enum target_mode mode)
{
	for (unsigned i = 0; i < self(target)->attachment->domain->vcpus; i++)
		counter_set_enable(&self(target)->vcpus[i], mode == TARGET_SAMPLE);
}

static void start(struct target *target)
{
	self(target)->thread = g_thread_new("sampler", run, target);
}

static enum target_end stop(struct target *target, GError **error)
{
	struct perf_target *perf = self(target);
	struct counter_times times = { 0 };

	perf->ending = true;
	g_thread_join(g_steal_pointer(&perf->thread));
	for (unsigned i = 0; i < perf->attachment->domain->vcpus; i++)
		counter_set_add_times(&perf->vcpus[i], &times);
	counter_times_note(&times, perf->plan, target->notes);
	return TARGET_STOPPED;
}

const struct target_ops target_no_stacks = {
	.missing[NEED_TIMER] = "the timer has to pause the guest",
	.create = create,
	.set_mode = set_mode,
	.start = start,
	.stop = stop,
	.destroy = destroy,
};
