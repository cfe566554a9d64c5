#include "host/session/run.h"

#include <fcntl.h>

#include "base/error.h"
#include "base/relay.h"
#include "base/text.h"
#include "host/event/counter.h"
#include "host/event/names.h"
#include "host/output/destination.h"
#include "host/probe/probes.h"
#include "host/sample/host_code.h"
#include "host/sample/output.h"
#include "host/sample/supplied.h"
#include "host/session/control.h"
#include "host/session/run_private.h"
#include "symbols/debug/debug_keeper.h"

/* Those that were asked for, and what the model has of those that are only counted. */
static char **list_events(const struct run *run)
{
	const struct run_options *options = run->options;
	bool has_model = !options->strict && !run->guest->missing[NEED_MODEL] &&
			 !event_names_need(options->events, NEED_INSTRUCTION_CLOCK);
	g_autoptr(GStrvBuilder) names = g_strv_builder_new();
	struct event_name name;

	if (!options->no_profile)
		g_strv_builder_addv(names, (const char **)options->events);
	for (char **counted = options->counted; has_model && counted && *counted; counted++)
		if (event_name_parse(*counted, &name, NULL) && name.modelled)
			g_strv_builder_add(names, *counted);
	return g_strv_builder_end(names);
}

static bool plan_events(struct run *run, char **names, GError **error)
{
	const struct run_options *options = run->options;
	const struct event_globs globs[] = { { &calls_class, options->probes },
					     { &latency_class, options->latency },
					     { &graph_class, options->graph },
					     { 0 } };
	const struct event_request request = {
		.names = names,
		.hz = options->hz,
		.period = options->period,
		.periods = options->event_periods,
		.default_hz = rate_default_hz(run->guest->sample_cost),
		.missing = run->guest->missing,
		.strict = options->strict,
		.leaves_only = options->leaves_only,
		.totals_only = options->counting,
	};

	if (!event_plan_make(&run->plan, &request, error))
		return false;
	if (!options->hz && !options->period &&
	    run->plan.rules.exact != (1U << run->plan.count) - 1)
		rate_note(run->guest->sample_cost, run->notes);
	pinning_note(&run->plan.pinning, run->notes);
	if (options->period && run->plan.timer_events &&
	    run->plan.timer_period_ns != options->period)
		text_add(run->notes, "the timer cannot count events, so it ignores --period\n"
				     "Set its rate with -F.");
	return !event_plan_events(&run->plan, NEED_SITES) ||
	       (run->rules = event_plan_probes(&run->plan, run->guest->kernel, globs, error));
}

static void note_missing_names(struct run *run)
{
	const struct layout *layout = sampler_layout(run->sampler);

	if (!layout->source && run->guest->kernel->banner)
		text_add(run->notes,
			 "this kernel has no BTF, so tasks, modules and user code get no "
			 "names\n"
			 "Give --vmlinux with debug data, or --agent.");
	else if (layout_hides_modules(layout, run->guest->kernel))
		text_add(run->notes, "this kernel's list of modules is not found, so they get no "
				     "names\nWithout CONFIG_KALLSYMS_ALL, give --vmlinux, --map or "
				     "--agent.");
}

static char **list_debug_places(const struct run *run)
{
	g_autoptr(GStrvBuilder) places = g_strv_builder_new();
	const GPtrArray *launched = run->guest->debug_places;

	for (char **place = run->options->debug; place && *place; place++)
		g_strv_builder_add(places, *place);
	for (guint i = 0; launched && i < launched->len; i++)
		g_strv_builder_add(places, launched->pdata[i]);
	return g_strv_builder_end(places);
}

static bool make_sampler(struct run *run, GError **error)
{
	const struct run_options *options = run->options;
	struct sampler_config config = {
		.kernel = run->guest->kernel,
		.vcpus = run->guest->vcpus + run->guest->spare_vcpus,
		.clock = &run->clock,
		.events = run->plan.rules,
		.files = run->guest->files,
		.may_reboot = run->guest->may_reboot,
	};

	if (run->rules && options->filter &&
	    !(config.filter = run->filter = filter_parse(options->filter, error)))
		return false;
	if (options->host_stacks && !(config.host = host_code_load("/proc/kallsyms", error)))
		return false;
	if (options->host_stacks)
		counter_want_host_stacks(&run->plan);
	if (options->launch.agent)
		config.supplied = run->supplied = supplied_new();
	config.files.debug_places = options->debug;
	config.search =
		(struct debug_search){ list_debug_places(run), config.kernel->release, true };
	run->sampler = sampler_new(&config);
	if (!run->supplied)
		note_missing_names(run);
	return true;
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
		.guest = run->guest,
		.machine = run->guest->machine,
		.events = &run->plan,
		.sampler = run->sampler,
		.notes = run->notes,
		.probes = run->probes,
		.facts = run->facts,
		.vcpus = &run->vcpus,
	};
	g_autoptr(GError) failure = NULL;

	run->target = run->guest->backend->create(&config, &failure);
	if (run->target && run->sampler)
		sampler_set_ram(run->sampler, run->target->ram);
	/* A daemon that has died is the cause, and the target's complaint only its effect. */
	if (!guest_check(run->guest, error))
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
		text_add(run->notes, "%s", no_control->message);
}

static int start_file(struct run *run, GError **error)
{
	struct recording_file *recording = run->options->recording;
	int file = recording_file_start(recording, error);
	int fd = file >= 0 ? output_adopt(file, recording_file_name(recording), error) : -1;

	if (fd >= 0 && !run->options->counting)
		run_listen(run, fd);
	return fd;
}

static bool start_writer(struct run *run, GError **error)
{
	OWNED(run_facts) facts = NULL;
	int fd = start_file(run, error);

	if (fd < 0)
		return false;
	run->sees_preemption =
		task_sees_preemption(sampler_layout(run->sampler), run->guest->kernel);
	facts = describe_start(run);
	run->writer = writer_start(fd, recording_file_name(run->options->recording), run->sampler,
				   run->target->pauses, facts, run->options->switch_ns, error);
	return run->writer;
}

static int start_next_file(void *context)
{
	struct run *run = context;

	fd_close(&run->control_fd);
	return recording_file_retire(run->options->recording, &run->switch_failure) ?
		       start_file(run, &run->switch_failure) :
		       -1;
}

static int switch_output(void *context, const struct session_result *ended)
{
	struct run *run = context;
	OWNED(run_facts) start = describe_start(run);
	OWNED(run_facts) end = run_facts_new();

	run->guest->ops->describe(run->guest, end);
	describe_end(end, ended, run->notes);
	end->switch_ns = run->options->switch_ns;
	writer_switch(run->writer, end, start, start_next_file, run);
	return run->control_fd;
}

/* The signal that ends a run is taken by then. A further one stays blocked, and so is pending. */
static bool is_wait_interrupted(void *context)
{
	const struct run *run = context;
	sigset_t pending;

	return run->awaits_keeper && sigpending(&pending) == 0 &&
	       (sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM) ||
		sigismember(&pending, SIGHUP));
}

static bool open_outputs(struct run *run, GError **error)
{
	const char *console = run->options->console;

	if (run->sampler && !start_writer(run, error))
		return false;
	if (run->sampler && !run->options->counting) {
		run->keeper = debug_keeper_start(list_debug_places(run),
						 (struct cancel){ is_wait_interrupted, run });
		codemap_set_keeper(sampler_codemap(run->sampler), run->keeper);
	}
	return !console || ((run->console_fd = destination_open_live(console, error)) >= 0 &&
			    destination_restart(run->console_fd, console, error));
}

static bool make_probes(struct run *run, GError **error)
{
	const struct rule_modules modules = {
		.may_come = run->guest->may_load_modules,
		.hidden = layout_hides_modules(sampler_layout(run->sampler), run->guest->kernel),
	};

	run->rules->search.places = list_debug_places(run);
	if (!rules_check(run->rules, modules, run->notes, error))
		return false;
	if (run->rules->needs_tasks && !sampler_knows_tasks(run->sampler) && !run->supplied)
		return fail(error,
			    "waits and calls are kept by task, and this kernel has no BTF to "
			    "find tasks by\nGive --vmlinux with debug data, or --agent.");
	run->probes = probes_new(run->rules, run->sampler);
	return true;
}

static bool prepare(struct run *run, GError **error)
{
	const struct run_options *options = run->options;
	struct guest *guest = run->guest =
		(options->attach.domain ? attached_open : booted_open)(options, run->notes, error);
	g_auto(GStrv) names = guest ? list_events(run) : NULL;

	if (!guest)
		return false;
	/* The timer stops a vCPU only as it leaves the host's kernel, so perf's clock stands in. */
	if (options->host_stacks)
		guest->missing[NEED_TIMER] = "the timer cannot see into the host";
	if (options->host_stacks && guest->missing[NEED_COUNTERS])
		return fail(error, "--host-stacks needs perf events: %s",
			    guest->missing[NEED_COUNTERS]);
	if (*names && !plan_events(run, names, error))
		return false;
	if (guest->ops->prepare &&
	    !guest->ops->prepare(guest, &run->plan, run->rules ? run->rules->tracepoints : NULL,
				 error))
		return false;
	if (*names && !make_sampler(run, error))
		return false;
	if (run->rules && !make_probes(run, error))
		return false;
	return catch_signals(run, error) && make_target(run, error) && open_outputs(run, error);
}

struct run *run_prepare(const struct run_options *options, GError **error)
{
	OWNED(run) run = g_new0(struct run, 1);

	run->options = options;
	run->notes = g_ptr_array_new_with_free_func(g_free);
	run->facts = run_facts_new();
	run->console_fd = run->control_fd = -1;
	run->session = session_new();
	return prepare(run, error) ? g_steal_pointer(&run) : NULL;
}

void run_free(struct run *run)
{
	session_free(run->session);
	if (run->writer)
		writer_finish(run->writer, run->facts, NULL);
	if (run->target)
		run->target->ops->destroy(run->target);
	relay_free(run->signals);
	run->awaits_keeper = true;
	debug_keeper_finish(run->keeper);
	fd_close(&run->console_fd);
	fd_close(&run->control_fd);
	g_free(run->vcpus.tids);
	probes_free(run->probes);
	rules_free(run->rules);
	filter_free(run->filter);
	run_facts_free(run->facts);
	sampler_free(run->sampler);
	supplied_free(run->supplied);
	event_plan_clear(&run->plan);
	if (run->guest)
		run->guest->ops->free(run->guest);
	g_ptr_array_unref(run->notes);
	g_free(run);
}

void run_flush_writer(struct run *run)
{
	LOCKED(&run->writer_lock);

	if (run->writer)
		writer_flush(run->writer);
}

void run_flush(struct run *run)
{
	target_flush(run->target);
	run_flush_writer(run);
}

static void run_guest(struct run *run, const struct session_display *display,
		      const struct window_observer *observer, struct session_result *result)
{
	const struct run_options *options = run->options;
	/* The console is all that a system of the user's own has to show. */
	bool shows_console = !options->console && run->guest->has_own_init;
	bool live = options->leaves_terminal;
	OWNED_FD null = open("/dev/null", O_RDWR | O_CLOEXEC);

	session_run(run->session,
		    &(struct session_config){
			    .guest = run->guest,
			    .target = run->target,
			    .clock = &run->clock,
			    .sampler = run->sampler,
			    .writer = run->writer,
			    .probes = run->probes,
			    .display = display,
			    .observer = observer,
			    .switch_ns = options->switch_ns,
			    .switch_file = switch_output,
			    .switch_context = run,
			    .has_timer = run->plan.timer_events,
			    .is_watched = live,
			    .sample_boot = options->boot || !run->guest->has_command,
			    .duration_ns = options->duration_ns,
			    .timeout_ns = options->timeout_ns,
			    .console_fd = shows_console ? STDOUT_FILENO : run->console_fd,
			    .stream_fds = { live ? null : STDIN_FILENO,
					    options->output_fd ?:
						    live       ? null :
								 STDOUT_FILENO,
					    live ? null : STDERR_FILENO },
			    .signal_fd = relay_fd(run->signals),
			    .control_fd = run->control_fd,
			    .stopped = options->stopped,
			    .host_command = options->host_command,
		    },
		    result);
	/* What the session did not take stays pending, where top's screen looks for it. */
	g_clear_pointer(&run->signals, relay_free);
}

/* A crash, a timeout or an interruption is the better explanation of what is missing. */
static void describe_probes(struct run *run, struct session_result *result)
{
	g_autoptr(GError) error = NULL;

	if (probes_describe(run->probes, run->facts, run->notes, &error))
		return;
	if (result->end == SESSION_CRASH || result->end == SESSION_TIMEOUT ||
	    result->end == SESSION_FAILED || result->reason || result->code) {
		text_add(run->notes, "%s", error->message);
		return;
	}
	result->end = SESSION_FAILED;
	result->reason = g_strdup(error->message);
}

/* The built-in init says when it is reached. Of another, we know by samples in user mode. */
static bool failed_before_init(const struct run *run, const struct session_result *result)
{
	const struct guest *guest = run->guest;
	enum session_end end = result->end;

	if (guest->has_own_init && !guest->starts_our_init)
		return (end == SESSION_CRASH || end == SESSION_FAILED) &&
		       !writer_saw_user_mode(run->writer);
	if (end == SESSION_FAILED)
		return !result->booted || guest->has_own_init;
	return !result->booted && (end == SESSION_CRASH || end == SESSION_TIMEOUT);
}

static bool finish_recording(struct run *run, const struct session_result *result, GError **error)
{
	struct writer *writer = run->writer;
	bool useful, written;

	writer_flush(run->writer);
	/* Of an exact event, no hit is an answer too. */
	useful = result->sampled_ns && !result->exec_errno && !failed_before_init(run, result) &&
		 (writer_samples(run->writer) || run->plan.rules.exact);
	g_mutex_lock(&run->writer_lock);
	run->writer = NULL;
	g_mutex_unlock(&run->writer_lock);
	written = writer_finish(writer, run->facts, run->switch_failure ? NULL : error);
	if (run->switch_failure) {
		g_propagate_error(error, g_steal_pointer(&run->switch_failure));
		return false;
	}
	if (run->options->switch_ns && written)
		return recording_file_retire(run->options->recording, error);
	recording_file_settle(run->options->recording, useful);
	return written;
}

bool run_execute(struct run *run, const struct session_display *display,
		 const struct window_observer *observer, struct session_result *result,
		 GError **error)
{
	g_autoptr(GError) unconfined = NULL;

	if (run->target->ops->confine && !run->target->ops->confine(&unconfined))
		text_add(run->notes, "%s", unconfined->message);
	run_guest(run, display, observer, result);
	control_close(&run->control_fd);
	if (run->probes)
		describe_probes(run, result);
	if (run->guest->ops->finish)
		run->guest->ops->finish(run->guest, run->facts, run->notes);
	describe_end(run->facts, result, run->notes);
	return !run->writer || finish_recording(run, result, error);
}
