#include "host/target/attached_stub/attached_stub.h"

#include <sys/eventfd.h>

#include "base/error.h"
#include "base/text.h"
#include "host/attach/attachment.h"
#include "host/qemu/stub_trigger.h"

#define CHECK_INTERVAL_US 200000
#define MAX_MONITOR_LAG_NS (150 * NS_PER_MS)

struct attached_target {
	struct target target;
	struct attachment *attachment;
	struct sampler *sampler;
	struct stub_trigger *trigger;
	int lost_fd;
	bool waited_for_monitor;

	GThread *watcher;
	GAsyncQueue *ending;	   /* gets an item when the watcher is to end */
	_Atomic uint64_t asked_ns; /* not 0 while the watcher waits for the monitor */
	const char *failure;	   /* the watcher's */
};

static struct attached_target *self(void *target)
{
	return target;
}

static void on_stopped(void *context)
{
	memory_forget(self(context)->attachment->memory);
}

/*
 * libvirt writes a file at each stop and resume. If it falls behind, QEMU queues the news without
 * limit, and every other client of the domain waits. So a slow answer holds the samples back.
 */
static bool on_resumed(void *context)
{
	struct attached_target *attached = context;

	for (uint64_t asked_ns;
	     (asked_ns = attached->asked_ns) && clock_now_ns() - asked_ns > MAX_MONITOR_LAG_NS;
	     g_usleep(1000))
		attached->waited_for_monitor = true;
	return attachment_follow(attached->attachment, attached->sampler);
}

static bool is_running(void *context)
{
	struct domain *domain = self(context)->attachment->domain;

	if (domain_is(domain, "running"))
		return true;
	/* With -no-shutdown, QEMU stays once its guest is off. */
	if (domain_is(domain, "shutdown"))
		eventfd_write(self(context)->lost_fd, 1);
	return false;
}

static void destroy(struct target *target)
{
	stub_trigger_free(self(target)->trigger);
	g_async_queue_unref(self(target)->ending);
	fd_close(&self(target)->lost_fd);
	fd_close(&target->end_fd);
	g_free(target);
}

static struct target *create(const struct target_config *config, GError **error)
{
	struct attached_target *attached = g_new0(struct attached_target, 1);
	struct attachment *attachment = attachment_of(config->guest);
	const struct domain *domain = attachment->domain;

	attached->target = (struct target){ &target_attached_stub, memory_pages(attachment->memory),
					    -1, config->notes, domain->pauses };
	attached->ending = g_async_queue_new();
	attached->attachment = attachment;
	attached->sampler = config->sampler;
	attached->trigger = stub_trigger_new(config, &(struct stub_guest){
							     .gdb = domain->gdb,
							     .vcpus = domain->vcpus,
							     .tids = domain->tids,
							     .pauses = domain->pauses,
							     .max_pause = attachment->max_pause,
							     .stopped = on_stopped,
							     .resumed = on_resumed,
							     .is_running = is_running,
							     .context = attached,
						     });
	if (stub_watch_end(domain->gdb_fd, &attached->target.end_fd, &attached->lost_fd, error))
		return &attached->target;
	destroy(&attached->target);
	return NULL;
}

static void set_mode(struct target *target, enum target_mode mode)
{
	stub_trigger_set_mode(self(target)->trigger, mode);
}

static void *watch(void *argument)
{
	struct attached_target *attached = argument;
	struct domain *domain = attached->attachment->domain;

	while (!attached->failure &&
	       !g_async_queue_timeout_pop(attached->ending, CHECK_INTERVAL_US)) {
		attached->asked_ns = clock_now_ns();
		if (child_has_ended(&domain->guardian))
			attached->failure = "the guardian process was killed, and an idle gdb stub "
					    "is left in the domain\n"
					    "The next --attach removes it.";
		else if (domain_is_migrating(domain))
			attached->failure =
				"a migration of the domain began, which pauses would upset";
		attached->asked_ns = 0;
	}
	eventfd_write(attached->lost_fd, 1);
	return NULL;
}

static void start(struct target *target)
{
	stub_trigger_start(self(target)->trigger, self(target)->lost_fd);
	self(target)->watcher = g_thread_new("watcher", watch, target);
}

static enum target_end stop(struct target *target, GError **error)
{
	struct attached_target *attached = self(target);

	stub_trigger_join(attached->trigger);
	g_async_queue_push(attached->ending, attached);
	g_thread_join(attached->watcher);
	if (attached->waited_for_monitor)
		text_add(target->notes,
			 "the domain's monitor fell behind the stops, which lowered the rate");
	if (!attached->failure)
		return TARGET_STOPPED;
	(void)fail(error, "%s", attached->failure);
	return TARGET_FAILED;
}

const struct target_ops target_attached_stub = {
	.missing[NEED_COUNTERS] = "the gdb stub can stop a guest only by time\n"
				  "Leave --pause-vm out.",
	.create = create,
	.set_mode = set_mode,
	.start = start,
	.stop = stop,
	.destroy = destroy,
};
