#include "host/cli/run.h"

#include <errno.h>
#include <fcntl.h>

#include "host/cli/choice.h"
#include "host/cli/terminal.h"
#include "host/probe/probes.h"
#include "host/profile/clock.h"
#include "host/record/control.h"
#include "host/record/describe.h"
#include "host/record/output.h"
#include "host/record/relay.h"
#include "host/record/supplied.h"
#include "host/report/report.h"
#include "host/target/confine.h"
#include "x86/error.h"

#define MIN_INTERVAL_NS (100 * NS_PER_MS)

/* All that one run owns, in the order in which it is made. */
struct run {
	const struct record_options *options;
	GPtrArray *notes;
	guint notes_said;
	struct kernel_files files;
	struct kernel *kernel;
	struct choice choice;
	struct rules *rules; /* until the probes have them */
	struct probes *probes;
	json_object *facts; /* for the end of the recording */
	struct launch *launch;
	struct attachment *attachment;
	struct sampler *sampler;
	struct supplied *supplied;
	struct relay *signals;
	struct target *target;
	struct target_vcpus vcpus;
	const struct window_observer *observer;
	int console_fd;
	int control_fd;
	struct writer *writer;
};

static void note(struct run *run, char *text)
{
	g_ptr_array_add(run->notes, text);
}

static void say_new_notes(struct run *run)
{
	for (; run->notes_said < run->notes->len; run->notes_said++)
		cli_say("%s", (const char *)run->notes->pdata[run->notes_said]);
}

static void say_fallbacks(const struct event_plan *plan)
{
	for (unsigned i = 0; i < plan->count; i++)
		if (plan->events[i].fallback)
			cli_say("%s stands in for '%s': %s", report_stand_in(plan->events[i].used),
				plan->events[i].requested, plan->events[i].fallback);
}

static bool load_kernel(struct run *run, GError **error)
{
	const struct record_options *options = run->options;

	if (!locate_kernel(&run->files, options->kernel, options->vmlinux, error))
		return false;
	run->kernel = kernel_load(
		&(struct kernel_sources){
			run->files.image, run->files.vmlinux, options->map,
			options->launch.agent || !record_options_need_sampler(options), NULL },
		error);
	for (guint i = 0; run->kernel && i < run->kernel->notices->len; i++)
		note(run, g_strdup(run->kernel->notices->pdata[i]));
	return run->kernel;
}

static bool attach(struct run *run, GError **error)
{
	const struct record_options *options = run->options;

	if (options->vmlinux && !(run->files.vmlinux = locate_vmlinux(options->vmlinux, error)))
		return false;
	run->attachment = attachment_open(&options->attach, run->files.vmlinux, options->map,
					  run->notes, error);
	return run->attachment &&
	       choice_make(&run->choice, options, run->attachment, run->notes, error);
}

static void make_sampler(struct run *run)
{
	const struct kernel *kernel = run->kernel ?: attachment_kernel(run->attachment);
	struct sampler *sampler = sampler_new(
		kernel, run->launch ? run->launch->machine.cpus : run->attachment->domain->vcpus,
		(struct file_resolver){ run->launch ? launch_read_file : NULL, run->launch });

	sampler->may_reboot = run->attachment;
	sampler->exact_events = run->choice.plan.exact_events;
	sampler->leaves_only = run->options->leaves_only;
	sampler->kernel_only_events = run->choice.plan.kernel_only_events;
	sampler->user_only_events = run->choice.plan.user_only_events;
	if (run->options->launch.agent)
		sampler->codemap.supplied = run->supplied = supplied_new();
	else if (!sampler->layout->source && kernel->banner)
		note(run, g_strdup("this kernel has no BTF, so tasks, modules and user code get no "
				   "names\n"
				   "Give --vmlinux with debug data, or --agent."));
	else if (layout_hides_modules(sampler->layout, kernel))
		note(run, g_strdup("this kernel's list of modules is not found, so they get no "
				   "names\nWithout CONFIG_KALLSYMS_ALL, give --vmlinux, --map or "
				   "--agent."));
	run->sampler = sampler;
}

/* Before any thread exists, so that all of them leave these to the session. */
static bool catch_signals(struct run *run, GError **error)
{
	static const int caught[] = { SIGINT, SIGTERM, SIGHUP, SIGWINCH };
	sigset_t signals;

	sigemptyset(&signals);
	for (size_t i = 0; i < G_N_ELEMENTS(caught); i++) {
		struct sigaction action;

		/* Under nohup, a hangup stays ignored. */
		if (caught[i] != SIGHUP ||
		    (sigaction(SIGHUP, NULL, &action) == 0 && action.sa_handler != SIG_IGN))
			sigaddset(&signals, caught[i]);
	}
	if (run->options->leaves_terminal)
		sigdelset(&signals, SIGWINCH);
	/* In the background, the terminal then gives no input instead of stopping us. */
	signal(SIGTTIN, SIG_IGN);
	run->signals = relay_new(&signals, error);
	return run->signals;
}

static bool make_target(struct run *run, GError **error)
{
	const struct target_config config = {
		.machine = run->launch ? &run->launch->machine : NULL,
		.attachment = run->attachment,
		.events = &run->choice.plan,
		.sampler = run->sampler,
		.notes = run->notes,
		.probes = run->probes,
		.exit_ns = run->choice.exit_ns,
		.facts = run->facts,
		.vcpus = &run->vcpus,
	};
	g_autoptr(GError) failure = NULL;

	if (run->launch)
		run->launch->machine.prefault =
			!run->options->no_profile && run->launch->kind == LAUNCH_COMMAND;
	run->target = run->choice.ops->create(&config, &failure);
	if (run->target && run->sampler)
		run->sampler->ram = run->target->ram;
	/* A daemon that has died is the cause, and the target's complaint only its effect. */
	if (run->launch && !launch_check_daemons(run->launch, error))
		return false;
	if (failure)
		g_propagate_error(error, g_steal_pointer(&failure));
	return run->target;
}

void run_listen(struct run *run, int fd)
{
	g_autoptr(GError) no_control = NULL;

	run->control_fd = control_listen(fd, &no_control);
	if (no_control)
		note(run, g_strdup(no_control->message));
}

static bool start_writer(struct run *run, GError **error)
{
	const struct record_options *options = run->options;
	g_autoptr(json_object) info = NULL;
	int fd = options->live_fd >= 0 ? output_adopt(options->live_fd, error) :
					 output_create(options->output, error);

	if (fd < 0)
		return false;
	if (!options->counting)
		run_listen(run, fd);
	info = describe_start(run->target, &run->choice.plan);
	if (run->launch)
		describe_launch(info, run->launch, options->launch.command);
	else
		describe_attachment(info, run->attachment);
	run->writer = writer_start(fd, options->live_fd >= 0 ? "a temporary file" : options->output,
				   run->sampler, info, error);
	return run->writer;
}

static bool open_outputs(struct run *run, GError **error)
{
	const struct record_options *options = run->options;

	if (options->console) {
		run->console_fd = strcmp(options->console, "-") == 0 ?
					  dup(STDOUT_FILENO) :
					  open(options->console,
					       O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
		if (run->console_fd < 0)
			return fail(error, "cannot write the console to '%s': %s", options->console,
				    g_strerror(errno));
	}
	return !run->sampler || start_writer(run, error);
}

/* If not, a function that the kernel lacks can be refused before the boot. */
static bool may_load_modules(const struct launch_options *launch)
{
	g_autofree char *command =
		launch->command ? g_strjoinv(" ", launch->command) : g_strdup("");

	return launch->modules || launch->initrd || launch->disks || launch->copies ||
	       launch->shares || launch->host_root || launch->terminal ||
	       strstr(command, "modprobe") || strstr(command, "mount");
}

static bool plan_boot(struct run *run, GError **error)
{
	struct launch_options launch = run->options->launch;

	if (!load_kernel(run, error) ||
	    !choice_make(&run->choice, run->options, NULL, run->notes, error))
		return false;
	if (event_plan_events(&run->choice.plan, EVENT_PROBE)) {
		run->rules =
			rules_make(&run->choice.plan, run->options->probes, run->kernel, error);
		if (!run->rules)
			return false;
		launch.tracepoints = run->rules->tracepoints;
		if (launch.tracepoints->len && !launch.command && (launch.initrd || !launch.disks))
			return fail(error,
				    "a tracepoint is switched on by the built-in init, after the "
				    "boot\nGive a COMMAND, or use -e probe:FUNCTION.");
	}
	launch.repeatable = event_plan_events(&run->choice.plan, EVENT_INSTRUCTIONS);
	run->launch = launch_prepare(&launch, run->kernel, &run->files, error);
	return run->launch;
}

static bool make_probes(struct run *run, GError **error)
{
	const struct rule_modules modules = {
		.may_come = may_load_modules(&run->options->launch),
		.hidden = layout_hides_modules(run->sampler->layout, run->kernel),
	};

	if (!rules_check(run->rules, run->kernel, modules, run->notes, error))
		return false;
	if (event_plan_probes(&run->choice.plan, PROBE_OFF_CPU) &&
	    !sampler_knows_tasks(run->sampler) && !run->supplied)
		return fail(error, "off-CPU time is kept by task, and this kernel has no BTF to "
				   "find them by\nGive --vmlinux with debug data, or --agent.");
	run->probes = probes_new(g_steal_pointer(&run->rules), &run->choice.plan, run->sampler);
	return true;
}

static bool prepare(struct run *run, GError **error)
{
	if (run->options->attach.domain ? !attach(run, error) : !plan_boot(run, error))
		return false;
	if (record_options_need_sampler(run->options))
		make_sampler(run);
	if (run->rules && !make_probes(run, error))
		return false;
	return catch_signals(run, error) && make_target(run, error) && open_outputs(run, error);
}

static void run_guest(struct run *run, struct session_result *result)
{
	const struct record_options *options = run->options;
	enum launch_kind kind = run->launch ? run->launch->kind : LAUNCH_NONE;
	/* The console is all that a system of the user's own has to show. */
	bool shows_console =
		!options->console && (kind == LAUNCH_OWN_INITRD || kind == LAUNCH_ROOT_DISK);
	bool live = options->leaves_terminal;
	OWNED_FD null = open("/dev/null", O_RDWR | O_CLOEXEC);
	struct terminal terminal;

	terminal_begin(&terminal, !options->quiet && !live && !options->counting,
		       options->launch.terminal && !live);
	session_run(
		&(struct session_config){
			.launch = run->launch,
			.agent_fd = run->attachment ? run->attachment->agent_fd : -1,
			.target = run->target,
			.sampler = run->sampler,
			.writer = run->writer,
			.observer = run->observer,
			.sample_boot = options->boot || kind != LAUNCH_COMMAND,
			.duration_ns = options->duration_ns,
			.timeout_ns = options->timeout_ns,
			.console_fd = shows_console ? STDOUT_FILENO : run->console_fd,
			.stream_fds = { live ? null : STDIN_FILENO, live ? null : STDOUT_FILENO,
					live ? null : STDERR_FILENO },
			.signal_fd = relay_fd(run->signals),
			.control_fd = run->control_fd,
			.held = options->stopped,
			.host_command = options->host_command,
			.progress = terminal_progress,
			.progress_context = &terminal,
		},
		result);
	/* What the session did not take stays pending, where top's screen looks for it. */
	g_clear_pointer(&run->signals, relay_free);
	terminal_end(&terminal);
}

void run_free(struct run *run)
{
	if (run->target)
		run->choice.ops->destroy(run->target);
	fd_close(&run->console_fd);
	fd_close(&run->control_fd);
	relay_free(run->signals);
	g_free(run->vcpus.tids);
	rules_free(run->rules);
	probes_free(run->probes);
	json_object_put(run->facts);
	sampler_free(run->sampler);
	supplied_free(run->supplied);
	launch_free(run->launch);
	attachment_free(run->attachment);
	event_plan_clear(&run->choice.plan);
	kernel_free(run->kernel);
	kernel_files_clear(&run->files);
	g_ptr_array_unref(run->notes);
	g_free(run);
}

struct run *run_prepare(const struct record_options *options, GError **error)
{
	OWNED(run) run = g_new0(struct run, 1);

	run->options = options;
	run->notes = g_ptr_array_new_with_free_func(g_free);
	run->facts = json_object_new_object();
	run->console_fd = run->control_fd = -1;
	if (!prepare(run, error))
		return NULL;
	say_new_notes(run);
	say_fallbacks(&run->choice.plan);
	return g_steal_pointer(&run);
}

void run_observe(struct run *run, const struct window_observer *observer)
{
	run->observer = observer;
}

void run_flush(struct run *run)
{
	target_flush(run->target);
	if (run->writer)
		writer_flush(run->writer);
}

const struct target_vcpus *run_vcpus(const struct run *run)
{
	return &run->vcpus;
}

const char *run_accel(const struct run *run)
{
	return run->target->accel;
}

const GPtrArray *run_notes(const struct run *run)
{
	return run->notes;
}

bool run_check_interval(const char *text, uint64_t interval_ns, GError **error)
{
	return !text || interval_ns >= MIN_INTERVAL_NS ||
	       fail(error, "--interval '%s' is too short\nGive 0.1 seconds or more.", text);
}

int run_explain_error(const GError *error)
{
	cli_say("%s", error->message);
	if (g_error_matches(error, TPROF_ERROR, TPROF_ERROR_NOT_FOUND))
		return EXIT_NOT_FOUND;
	if (g_error_matches(error, TPROF_ERROR, TPROF_ERROR_NOT_RUNNABLE))
		return EXIT_NOT_RUNNABLE;
	return EXIT_RECORD_ERROR;
}

/* A crash, a timeout or an interruption is the better explanation of what is missing. */
static void describe_probes(struct run *run, struct session_result *result)
{
	g_autoptr(GError) error = NULL;

	if (probes_describe(run->probes, run->facts, run->notes, &error))
		return;
	if (result->end == SESSION_CRASH || result->end == SESSION_TIMEOUT ||
	    result->end == SESSION_FAILED || result->code) {
		note(run, g_strdup(error->message));
		return;
	}
	result->end = SESSION_FAILED;
	result->reason = g_strdup(error->message);
}

bool run_execute(struct run *run, struct session_result *result, GError **error)
{
	g_autoptr(GError) unconfined = NULL;

	if (run->choice.ops == &target_kvm && !confine_process(&unconfined))
		note(run, g_strdup(unconfined->message));
	run_guest(run, result);
	control_close(&run->control_fd);
	if (run->probes)
		describe_probes(run, result);
	/* It may have booted another kernel. */
	if (run->attachment && run->sampler) {
		attachment_take_notes(run->attachment, run->notes);
		describe_attachment(run->facts, run->attachment);
	}
	if (!run->options->leaves_terminal)
		say_new_notes(run);
	describe_end(run->facts, result, run->notes);
	return !run->writer || writer_finish(g_steal_pointer(&run->writer), run->facts, error);
}
