#include "host/session/session.h"

#include <signal.h>
#include <sys/wait.h>

#include "host/session/session_private.h"

/* A hang that the timer has not seen is sampled for this long, so that the recording names it. */
#define LAST_LOOK_NS (500 * NS_PER_MS)

void session_show_progress(const struct session *session, const struct session_progress *progress)
{
	if (session->config->display)
		session->config->display->progress(session->config->display->context, progress);
}

uint64_t session_timeout_deadline(const struct session *session)
{
	const struct session_config *config = session->config;

	if (config->timeout_ns)
		return session->started_ns + config->timeout_ns;
	if (session->result->booted || !session->guest->starts_our_init)
		return NEVER;
	return session->started_ns + SESSION_BOOT_TIMEOUT_S * NS_PER_S;
}

/* Periods count from the start of sampling, and @ended have passed. A length of 0 is none. */
static uint64_t period_deadline(const struct session *session, uint64_t length_ns, uint64_t ended)
{
	uint64_t opened_ns = session->window.first_opened_ns;

	return length_ns && opened_ns ? opened_ns + (ended + 1) * length_ns : NEVER;
}

static void on_host_command_end(GPid pid, int status, void *context)
{
	struct session *session = context;

	session->host_command.pid = 0;
	if (session->result->end == SESSION_RUNNING)
		session->result->code =
			WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	ending_set(session, SESSION_COMMAND_ENDED, NULL);
}

static void start_host_command(struct session *session)
{
	struct child *command = &session->host_command;
	g_autoptr(GError) error = NULL;

	child_init(command, *session->config->host_command);
	child_add_all(command, session->config->host_command + 1);
	command->kind = CHILD_COMMAND;
	memcpy(command->stream_fds, session->config->stream_fds, sizeof(command->stream_fds));
	if (child_spawn(command, NULL, NULL, &error)) {
		loop_add_source(session, g_child_watch_source_new(command->pid),
				G_SOURCE_FUNC(on_host_command_end));
		return;
	}
	session->result->exec_errno = error->code == G_SPAWN_ERROR_NOENT ? ENOENT : EACCES;
	session->result->code = error->code == G_SPAWN_ERROR_NOENT ? 127 : 126;
	ending_set(session, SESSION_COMMAND_ENDED, NULL);
}

static uint64_t interval_deadline(const struct session *session)
{
	const struct window_observer *observer = session->config->observer;

	return period_deadline(session, observer ? observer->interval_ns : 0, session->intervals);
}

static void report_progress(struct session *session, uint64_t now_ns)
{
	const struct session_config *config = session->config;
	const struct window_observer *observer = config->observer;
	struct guest_health *health = session->guest->health;
	bool ends_interval = now_ns >= interval_deadline(session);
	struct session_progress progress = {
		.booted = session->result->booted || !session->guest->starts_our_init,
		.sampling = session->window.is_open,
		.mid_line = session->streams.mid_line,
		.elapsed_ns = now_ns - session->started_ns,
		.samples = config->writer ? writer_samples(config->writer) : 0,
	};

	session->progress_ns = now_ns + PROGRESS_INTERVAL_NS;
	session_show_progress(session, &progress);
	if (observer && !observer->tick(observer->context, ends_interval))
		ending_set(session, SESSION_FAILED, NULL);
	if (observer && ends_interval)
		session->intervals =
			(clock_now_ns() - session->window.first_opened_ns) / observer->interval_ns;
	if (config->is_watched && progress.sampling)
		target_flush(config->target);
	session->kernel_ended =
		health->has_ended && health->has_ended(health, session->result->booted, now_ns);
	if (config->writer && writer_has_failed(config->writer))
		ending_set(session, SESSION_FAILED, NULL);
	ending_check_machine(session);
}

static void switch_output(struct session *session)
{
	const struct session_config *config = session->config;
	struct session_result ended = { .end = SESSION_SWITCH };

	loop_drop_control(session);
	window_take_time(&session->window, &ended);
	session->control_fd = config->switch_file(config->switch_context, &ended);
	session_result_clear(&ended);
	session->switches = (clock_now_ns() - session->window.first_opened_ns) / config->switch_ns;
	if (writer_has_failed(config->writer))
		ending_set(session, SESSION_FAILED, NULL);
}

static void run_until_end(struct session *session)
{
	const struct session_config *config = session->config;

	while (session->result->end == SESSION_RUNNING && !session->target_ended &&
	       !session->kernel_ended) {
		uint64_t timeout_ns = session_timeout_deadline(session);
		uint64_t duration_ns = period_deadline(session, config->duration_ns, 0);
		uint64_t progress_ns = MIN(session->progress_ns, interval_deadline(session));
		uint64_t switch_ns = period_deadline(session, config->switch_ns, session->switches);
		uint64_t now_ns = clock_now_ns();

		if (now_ns >= duration_ns)
			ending_set(session, SESSION_DURATION, NULL);
		else if (now_ns >= timeout_ns)
			ending_set(session, SESSION_TIMEOUT, NULL);
		else if (now_ns >= progress_ns)
			report_progress(session, now_ns);
		else if (now_ns >= switch_ns)
			switch_output(session);
		else
			loop_serve(session,
				   MIN(MIN(timeout_ns, duration_ns), MIN(progress_ns, switch_ns)));
	}
}

static void take_last_look(struct session *session)
{
	struct target *target = session->config->target;
	uint64_t deadline_ns = clock_now_ns() + LAST_LOOK_NS;

	sampler_begin_last_look(session->config->sampler);
	if (!session->window.is_open)
		window_mark(&session->window, "after-timeout");
	window_set_stopped(&session->window, false);
	window_set_wanted(&session->window, true);
	target->ops->set_mode(target, TARGET_SAMPLE);
	while (clock_now_ns() < deadline_ns && !session->target_ended && !session->interrupted)
		loop_serve(session, deadline_ns);
}

void session_run(struct session *session, const struct session_config *config,
		 struct session_result *result)
{
	const struct guest *guest = config->guest;

	*result = (struct session_result){ .booted = guest->kernel_is_up };
	session->config = config;
	session->guest = guest;
	session->result = result;
	session->control_fd = config->control_fd;
	session->window = (struct window){ config, .stopped = config->stopped,
					   .phase_ns = json_object_new_object() };
	session->channels[0].fd = guest->lines[LINE_SERIAL];
	session->channels[1].fd = guest->lines[LINE_VIRTIO];
	memcpy(session->streams.fds, config->stream_fds, sizeof(config->stream_fds));
	if (guest->health->start)
		guest->health->start(guest->health, config->target);
	services_init(&session->services, guest->modules, config->sampler, config->target->notes);

	session->started_ns = clock_now_ns();
	config->clock->launch_host_ns = session->started_ns;
	if (config->sampler && config->timeout_ns)
		sampler_expect_timeout(config->sampler,
				       session_timeout_deadline(session) - LAST_LOOK_NS);
	if (config->sample_boot)
		window_set_wanted(&session->window, true);
	config->target->ops->start(config->target);
	if (config->host_command)
		start_host_command(session);
	run_until_end(session);
	if (session->host_command.pid)
		kill(session->host_command.pid, SIGTERM);
	if (result->end == SESSION_TIMEOUT && config->sampler && !config->observer &&
	    !(session->window.is_open && config->has_timer))
		take_last_look(session);
	ending_finish(session);

	g_queue_clear_full(&session->streams.outputs, g_free);
	services_clear(&session->services);
}

void session_result_clear(struct session_result *result)
{
	g_clear_pointer(&result->reason, g_free);
	g_clear_pointer(&result->console_tail, g_free);
	g_clear_pointer(&result->lost_output, g_free);
	g_clear_pointer(&result->phase_ns, json_object_put);
}

const char *session_end_name(enum session_end end)
{
	static const char *const names[] = { "running",	 "command", "booted",  "power-off",
					     "duration", "signal",  "timeout", "crash",
					     "failure",	 "control", "switch" };

	return names[end];
}
