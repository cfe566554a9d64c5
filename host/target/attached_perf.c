/*
 * A running kvm domain as a target, without a pause: perf events on its vCPU threads give
 * addresses.
 */
#include <poll.h>
#include <sys/eventfd.h>

#include "host/attach/attachment.h"
#include "host/target/counter.h"
#include "host/target/target.h"
#include "x86/error.h"

/* Soon enough that a ring does not fill at 60 kHz, and that an address is still its module's. */
#define DRAIN_INTERVAL_MS 5

struct vcpu_counter {
	struct counter counter;
	unsigned vcpu;
};

struct perf_target {
	struct target target;
	struct attachment *attachment;
	struct sampler *sampler;
	GArray *counters;
	GThread *thread;
	atomic_bool ending;
};

static struct perf_target *self(void *target)
{
	return target;
}

static struct vcpu_counter *counter_at(const struct perf_target *perf, guint index)
{
	return &g_array_index(perf->counters, struct vcpu_counter, index);
}

static void drain(struct perf_target *perf, struct vcpu_counter *own)
{
	struct counter_record record;

	while (counter_next(&own->counter, &record)) {
		struct trigger trigger = { 1U << own->counter.event, record.count };

		if (record.kind == COUNTER_GUEST_OVERFLOW)
			sampler_take_address(perf->sampler, own->vcpu,
					     &perf->attachment->kernel_regs, record.ip, trigger);
		else if (record.kind == COUNTER_HOST_OVERFLOW)
			sampler_take_state(perf->sampler, own->vcpu, SAMPLE_VMM, trigger);
		else
			sampler_count_loss(perf->sampler, own->vcpu,
					   record.kind == COUNTER_LOST ? LOSS_PERF : LOSS_THROTTLED,
					   record.count);
	}
}

static void *run(void *argument)
{
	struct perf_target *perf = argument;
	/* With no event asked for, only the end of the thread wakes us early. */
	struct pollfd first = { counter_at(perf, 0)->counter.fd, 0, 0 };

	for (bool last = false; !last;) {
		last = poll(&first, 1, DRAIN_INTERVAL_MS) > 0 || perf->ending;
		memory_forget(perf->attachment->memory);
		for (guint i = 0; i < perf->counters->len; i++)
			drain(perf, counter_at(perf, i));
		attachment_follow(perf->attachment, perf->sampler);
	}
	eventfd_write(perf->target.end_fd, 1);
	return NULL;
}

static bool open_counters(struct perf_target *perf, const struct event_plan *plan, unsigned vcpu,
			  GError **error)
{
	for (unsigned event = 0; event < plan->count; event++) {
		for (unsigned i = 0; i < plan->events[event].attr_count; i++) {
			struct vcpu_counter own = { .counter.event = event, .vcpu = vcpu };

			if (!counter_open(&own.counter, &plan->events[event].attrs[i],
					  perf->attachment->domain->tids[vcpu], 0, error))
				return false;
			g_array_append_val(perf->counters, own);
		}
	}
	return true;
}

static void destroy(struct target *target)
{
	for (guint i = 0; i < self(target)->counters->len; i++)
		counter_close(&counter_at(self(target), i)->counter);
	g_array_unref(self(target)->counters);
	fd_close(&target->end_fd);
	g_free(target);
}

static struct target *create(const struct target_config *config, GError **error)
{
	struct perf_target *perf = g_new0(struct perf_target, 1);

	perf->target = (struct target){ &target_attached_perf, "kvm",
					memory_pages(config->attachment->memory),
					eventfd(0, EFD_CLOEXEC), config->notes };
	perf->attachment = config->attachment;
	perf->sampler = config->sampler;
	perf->counters = g_array_new(false, false, sizeof(struct vcpu_counter));
	for (unsigned vcpu = 0; vcpu < perf->attachment->domain->vcpus; vcpu++) {
		if (!open_counters(perf, config->events, vcpu, error)) {
			destroy(&perf->target);
			return NULL;
		}
	}
	if (config->events->pinned_to)
		g_ptr_array_add(
			config->notes,
			g_strdup_printf("an event counts only while a vCPU is on a core of %s",
					config->events->pinned_to));
	return &perf->target;
}

static void set_mode(struct target *target, enum target_mode mode)
{
	for (guint i = 0; i < self(target)->counters->len; i++)
		counter_enable(&counter_at(self(target), i)->counter, mode == TARGET_SAMPLE);
}

static void start(struct target *target)
{
	self(target)->thread = g_thread_new("sampler", run, target);
}

static enum target_end stop(struct target *target, GError **error)
{
	self(target)->ending = true;
	g_thread_join(g_steal_pointer(&self(target)->thread));
	return TARGET_STOPPED;
}

const struct target_ops target_attached_perf = {
	.create = create,
	.set_mode = set_mode,
	.start = start,
	.stop = stop,
	.destroy = destroy,
};
