#include "host/target/count_only/count_only.h"

#include <sys/syscall.h>

#include "base/error.h"
#include "host/attach/attachment.h"

static json_object *item(json_object *object, const char *pointer, size_t index)
{
	return json_object_array_get_idx(json_get(object, pointer), index);
}

/* QEMU lists the statistics in an order of its own. */
static json_object *exits_of(json_object *statistics, const char *qom_path)
{
	json_object *exits = json_object_new_object();

	for (size_t i = 0; i < json_get_length(statistics, "/return"); i++) {
		json_object *vcpu = item(statistics, "/return", i);

		if (strcmp(json_get_string(vcpu, "/qom-path"), qom_path) != 0)
			continue;
		for (size_t j = 0; j < json_get_length(vcpu, "/stats"); j++) {
			const char *name = json_get_string(item(vcpu, "/stats", j), "/name");

			if (target_is_exit_counter(name))
				json_set_number(exits, name,
						json_get_number(item(vcpu, "/stats", j), "/value"));
		}
	}
	return exits;
}

static json_object *read_exits(void *context)
{
	struct domain *domain = context;
	g_autoptr(json_object) vcpus =
		domain_call(domain, qmp_request("query-cpus-fast", NULL), NULL);
	g_autoptr(json_object) statistics =
		domain_call(domain, qmp_request("query-stats", "target", "vcpu", NULL), NULL);
	g_autoptr(json_object) all = json_object_new_array();

	if (json_get_length(vcpus, "/return") < domain->vcpus)
		return NULL;
	for (unsigned i = 0; i < domain->vcpus; i++) {
		json_object *exits = exits_of(
			statistics, json_get_string(item(vcpus, "/return", i), "/qom-path"));

		json_object_array_add(all, exits);
		if (!json_object_object_length(exits))
			return NULL;
	}
	return g_steal_pointer(&all);
}

static json_object *read_exits_from_kvm(void *context)
{
	const struct attachment *attachment = context;
	json_object *all = json_object_new_array();

	for (unsigned i = 0; i < attachment->process->vcpu_count; i++)
		if (attachment->process->vcpus[i].counted)
			json_object_array_add(all, process_vcpu_exits(attachment->process, i));
	return all;
}

/* One that was unplugged has no thread. */
static struct target_vcpus vcpus_of_process(struct attachment *attachment)
{
	struct process *process = attachment->process;
	struct target_vcpus vcpus = { 0, g_new0(pid_t, process->vcpu_count), read_exits_from_kvm,
				      attachment };

	for (unsigned i = 0; i < process->vcpu_count; i++) {
		vcpus.tids[vcpus.count] = process_vcpu_thread(process, i);
		process->vcpus[i].counted = vcpus.tids[vcpus.count];
		vcpus.count += process->vcpus[i].counted;
	}
	return vcpus;
}

static struct target *create(const struct target_config *config, GError **error)
{
	struct attachment *attachment = attachment_of(config->guest);
	struct domain *domain = attachment->domain;
	struct target *target;
	pid_t pid;

	if (attachment->process)
		*config->vcpus = vcpus_of_process(attachment);
	else
		*config->vcpus = (struct target_vcpus){
			domain->vcpus, g_memdup2(domain->tids, domain->vcpus * sizeof(pid_t)),
			read_exits, domain
		};
	pid = (pid_t)process_status(config->vcpus->tids[0], "Tgid", 10);
	if (!pid)
		return fail_null(error,
				 "the vCPU threads of '%s' cannot be seen from here\nRun tprof-vm "
				 "in the VMM's PID namespace, once the guest has started.",
				 attachment->name);
	config->guest->vcpus = config->vcpus->count;
	target = g_new(struct target, 1);
	*target = (struct target){ .ops = &target_count_only,
				   .end_fd = (int)syscall(SYS_pidfd_open, pid, 0),
				   .notes = config->notes };
	return target;
}

static void set_mode(struct target *target, enum target_mode mode)
{
}

static void start(struct target *target)
{
}

static enum target_end stop(struct target *target, GError **error)
{
	return TARGET_STOPPED;
}

static void destroy(struct target *target)
{
	fd_close(&target->end_fd);
	g_free(target);
}

const struct target_ops target_count_only = {
	.create = create,
	.set_mode = set_mode,
	.start = start,
	.stop = stop,
	.destroy = destroy,
};
