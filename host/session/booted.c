/* A guest that is booted for the run, on the best target that this host has for it. */
#include "base/error.h"
#include "host/qemu/emulator.h"
#include "host/qemu/trial.h"
#include "host/session/health.h"
#include "host/session/run_private.h"
#include "host/target/kvm/kvm.h"
#include "host/target/tcg_model/tcg_model.h"
#include "host/target/tcg_plain/tcg_plain.h"
#include "host/target/tcg_stub/tcg_stub.h"
#include "host/target/tcg_timer/tcg_timer.h"
#include "vmm/probe.h"

struct booted {
	struct guest guest;
	const struct run_options *options;
	GPtrArray *notes;
	struct kernel_files files;
	struct kernel *kernel;
	struct elf_file *kernel_elf; /* or NULL */
	struct launch *launch;
	struct health health;
	bool is_emulated; /* its backend is then chosen once the events are known */
};

static struct booted *self(const struct guest *guest)
{
	return (struct booted *)guest;
}

static bool starts_quickly(const struct run_options *options)
{
	return options->launch.command && !options->boot;
}

static bool load_kernel(struct booted *booted, GError **error)
{
	const struct run_options *options = booted->options;

	if (!locate_kernel(&booted->files, options->kernel, options->vmlinux, error))
		return false;
	if (access(booted->files.image, R_OK) < 0 && errno == EACCES)
		return fail(
			error,
			"no permission to read the kernel '%s'\n"
			"Make a copy of your own: sudo install -m 600 -o \"$USER\" '%s' vmlinuz",
			booted->files.image, booted->files.image);
	booted->guest.kernel = booted->kernel = kernel_load(
		&(struct kernel_sources){
			booted->files.image, booted->files.vmlinux, options->map,
			options->launch.agent || options->no_profile || !*options->events, NULL,
			starts_quickly(options) ? &booted->kernel_elf : NULL },
		error);
	for (guint i = 0; booted->kernel && i < booted->kernel->notices->len; i++)
		g_ptr_array_add(booted->notes, g_strdup(booted->kernel->notices->pdata[i]));
	return booted->kernel;
}

static bool check_instruction_clock(const struct run_options *options, GError **error)
{
	if (options->accel == ACCEL_KVM)
		return fail(error, "'tcg-instructions' is counted by QEMU's emulator, not on "
				   "KVM\nLeave --accel out, or use -e instructions.");
	if (options->launch.cpus > 1)
		return fail(error,
			    "'tcg-instructions' needs a guest with one vCPU\nLeave --cpus out.");
	if (options->launch.agent)
		return fail(error,
			    "'tcg-instructions' names code as it first runs, before the "
			    "agent can\nGive --vmlinux with debug data in place of --agent.");
	return true;
}

static bool choose_backend(struct booted *booted, GError **error)
{
	const struct run_options *options = booted->options;
	bool needs_clock =
		!options->no_profile && event_names_need(options->events, NEED_INSTRUCTION_CLOCK);
	bool needs_emulator =
		needs_clock || options->launch.cpu_model ||
		(options->accel != ACCEL_KVM && event_names_need(options->events, NEED_MODEL));
	g_autoptr(GError) no_kvm = NULL;
	g_autoptr(GError) no_qemu = NULL;
	struct probe_result probe;

	if (needs_clock && !check_instruction_clock(options, error))
		return false;
	if (options->launch.cpu_model && options->accel == ACCEL_KVM)
		return fail(error,
			    "--cpu is for the emulator: on KVM the guest has the host's CPU\n"
			    "Leave --cpu or --accel out.");
	if (!needs_emulator && options->accel != ACCEL_TCG && probe_kvm(&probe, &no_kvm)) {
		guest_set_backend(&booted->guest, &target_kvm);
		booted->guest.sample_cost.exit_ns = probe.exit_ns;
		return true;
	}
	if (no_kvm && (options->accel == ACCEL_KVM || options->strict))
		return fail(error, "cannot use KVM: %s\nOr give --accel tcg, for QEMU's emulator.",
			    no_kvm->message);
	if (!emulator_offer(&booted->guest, &no_qemu))
		return fail(error, "%s%s%s", no_qemu->message,
			    no_kvm ? "\nKVM is no way out: " : "", no_kvm ? no_kvm->message : "");
	booted->is_emulated = true;
	if (no_kvm)
		g_ptr_array_add(booted->notes,
				g_strconcat(FACTS_EMULATOR_NOTE ": ", no_kvm->message, NULL));
	if (options->launch.agent)
		booted->guest.missing[NEED_MODEL] =
			"the model names code as it first runs, before the agent can\n"
			"Give --vmlinux with debug data in place of --agent.";
	return true;
}

/* If not, a function that the kernel lacks can be refused before the boot. */
static bool may_load_modules(const struct launch_options *launch)
{
	g_autofree char *command =
		launch->command ? g_strjoinv(" ", launch->command) : g_strdup("");

	return launch->modules || launch->initrd || launch->disks || launch->copies ||
	       launch->shares || launch->host_root || launch->terminal || launch->network.mode ||
	       strstr(command, "modprobe") || strstr(command, "mount");
}

/* Hits and waits take the model's clock too, as the emulator's times are the host's and ours. */
static void choose_clock(struct launch_options *options, const struct guest *guest,
			 const struct event_plan *plan)
{
	/* An idle guest must not skip ahead while the host works for it. */
	bool waits_for_host = options->disks || options->shares || options->host_root ||
			      options->terminal || options->network.mode;

	if (event_plan_events(plan, NEED_INSTRUCTION_CLOCK))
		options->clock = CLOCK_OF_INSTRUCTIONS;
	else if (plan->count && !plan->timer_events && !guest->missing[NEED_MODEL])
		options->clock = CLOCK_OF_MODEL;
	options->repeatable = options->clock == CLOCK_OF_INSTRUCTIONS ||
			      (options->clock == CLOCK_OF_MODEL && !waits_for_host);
}

static const struct target_ops *choose_emulator(const struct event_plan *plan,
						enum machine_clock clock)
{
	if (!plan->count)
		return &target_tcg_plain;
	if (qemu_trial(NULL)->unsupported)
		return &target_tcg_stub;
	return clock == CLOCK_OF_HOST ? &target_tcg_timer : &target_tcg_model;
}

static bool prepare(struct guest *guest, const struct event_plan *plan,
		    const GPtrArray *tracepoints, GError **error)
{
	struct booted *booted = self(guest);
	struct launch_options options = booted->options->launch;
	struct launch *launch;

	if (tracepoints && tracepoints->len && !options.command &&
	    (options.initrd || !options.disks))
		return fail(error, "a tracepoint is switched on by the built-in init, after the "
				   "boot\nGive a COMMAND, or use -e probe:FUNCTION.");
	options.tracepoints = tracepoints;
	options.quick_start = starts_quickly(booted->options);
	choose_clock(&options, guest, plan);
	if (booted->is_emulated)
		guest_set_backend(guest, choose_emulator(plan, options.clock));
	launch = booted->launch = launch_prepare(&options, booted->kernel, &booted->files, error);
	if (!launch)
		return false;
	guest->has_command = launch->kind == LAUNCH_COMMAND;
	guest->starts_our_init = launch->kind != LAUNCH_OWN_INITRD;
	guest->has_own_init = !guest->has_command && launch->kind != LAUNCH_BOOT;
	guest->machine = &launch->machine;
	guest->clock = launch->machine.clock;
	health_init(&booted->health, guest);
	guest->files = (struct file_resolver){ .read = launch_read_file,
					       .context = launch,
					       .of_size = launch_files_of_size };
	guest->modules = launch->modules;
	guest->debug_places = launch->debug_places;
	memcpy(guest->lines, launch->lines, sizeof(guest->lines));
	guest->cpu = guest->cpu ?: launch->machine.cpu_model;
	launch->machine.kernel_elf = &booted->kernel_elf;
	launch->machine.counted = booted->options->counting || event_plan_has_hardware(plan);
	/* Only the host's clock sees the host's page faults. */
	launch->machine.prefault = !booted->options->no_profile && guest->has_command &&
				   options.clock == CLOCK_OF_HOST;
	return true;
}

static bool check(const struct guest *guest, GError **error)
{
	return launch_check_daemons(self(guest)->launch, error);
}

static void describe(const struct guest *guest, struct run_facts *facts)
{
	const struct machine *machine = guest->machine;

	guest_describe(guest, guest->kernel, machine->memory_size, facts);
	facts->kernel.command_line = machine->command_line;
	facts->clock = machine_clock_name(machine->clock);
	facts->layout = machine->layout + 1;
	facts->command = self(guest)->options->launch.command;
	facts->debug_places = facts_copy_texts(facts, self(guest)->launch->debug_places);
}

static void destroy(struct guest *guest)
{
	launch_free(self(guest)->launch);
	elf_file_free(self(guest)->kernel_elf);
	kernel_free(self(guest)->kernel);
	kernel_files_clear(&self(guest)->files);
	g_free(guest);
}

struct guest *booted_open(const struct run_options *options, GPtrArray *notes, GError **error)
{
	static const struct guest_ops ops = { describe, destroy, .prepare = prepare,
					      .check = check };
	struct booted *booted = g_new0(struct booted, 1);

	guest_init(&booted->guest, &ops);
	booted->guest.vcpus = options->launch.cpus;
	booted->guest.may_load_modules = may_load_modules(&options->launch);
	booted->guest.may_be_pinned = true;
	booted->options = options;
	booted->notes = notes;
	if (load_kernel(booted, error) && choose_backend(booted, error))
		return &booted->guest;
	destroy(&booted->guest);
	return NULL;
}
