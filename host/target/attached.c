/* A running domain as a target, with stacks: each sample is a stop through the gdb stub. */
#include <sys/eventfd.h>

#include "host/attach/attachment.h"
#include "host/profile/clock.h"
#include "host/target/qemu_trigger.h"
#include "x86/error.h"

#define CHECK_INTERVAL_NS (500 * NS_PER_MS)

struct attached_target {
	struct target target;
	struct attachment *attachment;
	struct sampler *sampler;
	struct qemu_owner owner;
	struct qemu_trigger *trigger;
	int lost_fd;
	uint64_t next_check_ns;
	const char *failure;
};

static struct attached_target *self(void *target)
{
	return target;
}

static void on_stopped(void *context)
{
	memory_forget(self(context)->attachment->memory);
}

static bool on_resumed(void *context)
{
	return attachment_follow(self(context)->attachment, self(context)->sampler);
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
	qemu_trigger_free(self(target)->trigger);
	fd_close(&self(target)->lost_fd);
	fd_close(&target->end_fd);
	g_free(target);
}

static struct target *create(const struct target_config *config, GError **error)
{
	struct attached_target *attached = g_new0(struct attached_target, 1);
	struct attachment *attachment = config->attachment;
	const struct domain *domain = attachment->domain;

	attached->target = (struct target){ &target_attached, domain->kvm ? "kvm" : "tcg",
					    memory_pages(attachment->memory), -1, config->notes };
	attached->attachment = attachment;
	attached->sampler = config->sampler;
	attached->owner =
		(struct qemu_owner){ on_stopped, on_resumed,	 is_running,
				     attached,	 domain->pauses, attachment->options->max_pause };
	config->sampler->pauses = domain->pauses;
	attached->trigger = qemu_trigger_new(config, &(struct qemu_guest){
							     .gdb = domain->gdb,
							     .vcpus = domain->vcpus,
							     .tids = domain->tids,
							     .owner = &attached->owner,
						     });
	if (qemu_watch_end(domain->gdb_fd, &attached->target.end_fd, &attached->lost_fd, error))
		return &attached->target;
	destroy(&attached->target);
	return NULL;
}

static void set_mode(struct target *target, enum target_mode mode)
{
	qemu_trigger_set_mode(self(target)->trigger, mode);
}

static void start(struct target *target)
{
	qemu_trigger_start(self(target)->trigger, self(target)->lost_fd);
}

static void check(struct target *target)
{
	struct attached_target *attached = self(target);
	struct domain *domain = attached->attachment->domain;

	if (clock_now_ns() < attached->next_check_ns)
		return;
	attached->next_check_ns = clock_now_ns() + CHECK_INTERVAL_NS;
	if (child_has_ended(&domain->guardian))
		attached->failure = "the guardian process was killed, and an idle gdb stub is left "
				    "in the domain\n"
				    "The next --attach removes it.";
	else if (domain_is_migrating(domain))
		attached->failure = "a migration of the domain began, which pauses would upset";
	if (attached->failure)
		eventfd_write(attached->lost_fd, 1);
}

static enum target_end stop(struct target *target, GError **error)
{
	struct attached_target *attached = self(target);

	qemu_trigger_join(attached->trigger);
	if (!attached->failure)
		return TARGET_STOPPED;
	(void)fail(error, "%s\nThe recording is kept.", attached->failure);
	return TARGET_FAILED;
}

const struct target_ops target_attached = { create, set_mode, start, check, stop, destroy };
