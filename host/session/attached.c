/* A guest that is already running: reached through its vCPUs' threads, or QEMU's monitor. */
#include "base/error.h"
#include "base/number.h"
#include "base/text.h"
#include "host/session/run_private.h"
#include "host/target/attached_stub/attached_stub.h"
#include "host/target/count_only/count_only.h"
#include "host/target/no_stacks/no_stacks.h"
#include "host/target/traced/traced.h"

/* For vCPUs that are plugged in later. */
#define SPARE_VCPUS 32

/* Why an overflow could not stop a vCPU of @pid, or NULL. */
static const char *signal_unsupported_reason(pid_t pid)
{
	if (process_status(pid, "SigCgt", 16) >> (TRACER_SIGNAL - 1) & 1)
		return "the VMM handles SIGURG, by which a counter would stop a vCPU\nUse the "
		       "timer.";
	if (geteuid() && geteuid() != process_status(pid, "Uid", 10))
		return "a counter can signal only its own user's VMM\nRun as root.";
	return NULL;
}

static bool reach_process(struct attachment *attachment, pid_t pid, GError **error)
{
	struct guest *guest = &attachment->guest;

	if (!(attachment->process = process_open(pid, attachment->name, error)))
		return false;
	guest->vcpus = attachment->process->vcpu_count;
	guest->cpu = NULL;
	if (attachment->options->only_threads) {
		guest_set_backend(guest, &target_count_only);
		return true;
	}
	guest->spare_vcpus = SPARE_VCPUS;
	guest->missing[NEED_COUNTERS] = signal_unsupported_reason(pid);
	guest_set_backend(guest, &target_traced);
	attachment->memory = memory_of_process(pid);
	attachment->tracer = tracer_client_open(attachment->process, attachment->name, error);
	if (!attachment->tracer)
		return false;
	attachment->mode = "traced";
	attachment->pauses = &attachment->tracer->shared->pauses;
	return true;
}

/* A monitor command would taint a domain of libvirt's, so it is the last resort. */
static bool reach_kvm_domain(struct attachment *attachment, GError **error)
{
	struct domain *domain = attachment->domain;
	pid_t pid = *domain->uuid ? process_find_by_uuid(domain->uuid) : 0;

	if (!pid && !domain_describe(domain, error))
		return false;
	if (!pid && !(pid = (pid_t)process_status(domain->tids[0], "Tgid", 10)))
		return fail(error,
			    "the process of '%s' cannot be seen from here\nRun tprof-vm in "
			    "QEMU's PID namespace.",
			    domain->name);
	return reach_process(attachment, pid, error);
}

static bool check_monitor_mode(struct attachment *attachment, GError **error)
{
	const char *unsupported = memory_unsupported_reason(attachment->memory);
	const struct domain *domain = attachment->domain;

	if (attachment->options->no_stacks && !domain->kvm)
		return fail(error,
			    "--no-stacks needs a kvm domain: on '%s' it would sample the emulator\n"
			    "Leave it out.",
			    domain->name);
	if (attachment->options->no_stacks && unsupported)
		return fail(error,
			    "--no-stacks needs access to QEMU's threads, and %s\nRun it as root, "
			    "or give --pause-vm in its place.",
			    unsupported);
	if (unsupported)
		text_add(attachment->notes,
			 "%s, so it is read through the gdb stub, which is slow\n"
			 "Run as root, or with CAP_SYS_PTRACE, for more samples.",
			 unsupported);
	if (!domain->kvm)
		text_add(attachment->notes,
			 "the domain is emulated: times are not a real CPU's, and the self "
			 "time of short functions is charged to their callers");
	return true;
}

static bool reach_monitor(struct attachment *attachment, GError **error)
{
	const struct attach_options *options = attachment->options;
	struct guest *guest = &attachment->guest;
	struct domain *domain = attachment->domain;

	if (!(options->no_stacks ? domain_describe : domain_open_stub)(domain, error))
		return false;
	guest->vcpus = domain->vcpus;
	if (!domain->kvm)
		guest_set_emulated(guest);
	else if (options->no_stacks)
		guest->sample_cost.exit = SAMPLE_EXIT_TO_KVM;
	guest->cpu = domain->cpu_model;
	attachment->mode = options->no_stacks ? "no-stacks" : "stacks";
	attachment->max_pause = options->no_stacks ? 0 : options->max_pause;
	attachment->pauses = domain->pauses;
	attachment->memory_size = domain->memory_size;
	guest_set_backend(guest, options->only_threads ? &target_count_only :
				 options->no_stacks    ? &target_no_stacks :
							 &target_attached_stub);
	return options->only_threads || ((attachment->memory = memory_open(domain, error)) &&
					 check_monitor_mode(attachment, error));
}

static bool reach(struct attachment *attachment, GError **error)
{
	const struct attach_options *options = attachment->options;
	g_autoptr(GError) failure = NULL;
	struct domain *domain;

	if (g_str_has_prefix(options->domain, PROCESS_PREFIX)) {
		const char *name = attachment->name = g_strdup(options->domain);
		uint64_t pid;

		if (number_parse_whole(name + strlen(PROCESS_PREFIX), 10, 1, INT_MAX, &pid))
			return reach_process(attachment, (pid_t)pid, error);
		return fail(error, "'%s' names no process\nGive its number, as in pid:1234.", name);
	}
	domain = attachment->domain = domain_open(options->domain, options->uri, error);
	if (!domain || (!*domain->uuid && !domain_describe(domain, error)))
		return false;
	attachment->name = g_strdup(domain->name);
	if (!domain->kvm || options->pause_vm || (options->no_stacks && !options->only_threads))
		return reach_monitor(attachment, error);
	if (reach_kvm_domain(attachment, &failure))
		return true;
	/* Counting disturbs the guest in neither way. */
	if (options->only_threads)
		return reach_monitor(attachment, error);
	return fail(error, "%s\nOr give --pause-vm, which stops the whole guest for each sample.",
		    failure->message);
}

/* We see neither its console nor why its VMM ended. */
static struct guest_end explain_end(struct guest_health *health, enum target_end end,
				    bool reached_init)
{
	return (struct guest_end){ .how = "the domain ended" };
}

struct guest *attached_open(const struct run_options *options, GPtrArray *notes, GError **error)
{
	static struct guest_health health = { .explain_end = explain_end };
	struct attachment *attachment =
		attachment_new(&options->attach, options->vmlinux, options->map, error);
	struct guest *guest;

	if (!attachment)
		return NULL;
	guest = &attachment->guest;
	guest->health = &health;
	guest->kernel_is_up = guest->may_reboot = true;
	guest->missing[NEED_SITES] = guest->missing[NEED_EXITS] =
		guest->missing[NEED_INSTRUCTION_CLOCK] =
			"probes and other exact events need a guest that tprof-vm boots\n"
			"Use --kernel.";
	guest->missing[NEED_MODEL] = "the model needs a guest that tprof-vm boots\nUse --kernel.";
	if (!reach(attachment, error) ||
	    (!options->attach.only_threads && !attachment_find_kernel(attachment, error))) {
		guest->ops->free(guest);
		return NULL;
	}
	/* A QMP socket takes one client at a time, so it is given back if the tracer will do. */
	if (attachment->tracer)
		g_clear_pointer(&attachment->domain, domain_free);
	attachment_take_notes(attachment, notes);
	return guest;
}
