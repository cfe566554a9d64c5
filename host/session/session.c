#include "host/session/session.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <glib-unix.h>

#include "base/child.h"
#include "base/clock.h"
#include "base/text.h"
#include "host/probe/probes.h"
#include "host/session/control.h"
#include "host/session/health.h"
#include "host/session/services.h"
#include "host/session/streams.h"

#define PROGRESS_INTERVAL_NS (250 * NS_PER_MS)

/* A hang that the timer has not seen is sampled for this long, so that the recording names it. */
#define LAST_LOOK_NS (500 * NS_PER_MS)

enum wait {
	WAIT_CONSOLE = LINE_CONSOLE,
	WAIT_SERIAL = LINE_SERIAL,
	WAIT_VIRTIO = LINE_VIRTIO,
	WAIT_INPUT,
	WAIT_OUTPUT,
	WAIT_SIGNAL,
	WAIT_CONTROL,
	WAIT_TARGET,
	WAIT_COUNT,
};

struct watch {
	GSource *source; /* or NULL */
	int fd;
};

struct session {
	GMainContext *loop;
	GSource *alarm; /* only ends a turn of the loop */
	struct watch watches[WAIT_COUNT];
	bool hung_up[LINE_COUNT];

	const struct session_config *config;
	const struct guest *guest;
	struct session_result *result;
	struct window window;
	struct health health;
	struct channel channels[2];
	struct streams streams;
	struct services services;
	bool target_ended;
	bool kernel_ended; /* it spins or halts for good */
	int console_errno;
	bool interrupted;
	struct child host_command;

	uint64_t started_ns;
	uint64_t progress_ns;
	uint64_t switches;
	int control_fd;
	uint64_t intervals; /* that have ended */
};

/* The first cause stands. @reason is taken over. */
static void end_session(struct session *session, enum session_end end, char *reason)
{
	if (session->result->end == SESSION_RUNNING) {
		session->result->end = end;
		session->result->reason = g_steal_pointer(&reason);
	}
	g_free(reason);
}

static void reply(const struct channel *channel)
{
	channel_send(channel, MESSAGE_REPLY, NULL, 0);
}

static void on_hello(struct session *session, const struct channel *channel)
{
	session->result->booted = true;
	session->streams.channel = channel;
	if (!session->guest->has_command && !session->guest->has_own_init)
		end_session(session, SESSION_BOOTED, NULL);
	else
		reply(channel);
}

static void on_exit_message(struct session *session, struct bytes payload)
{
	if (session->result->end != SESSION_RUNNING)
		return;
	session->result->code =
		(uint8_t)bytes_uint(payload, offsetof(struct message_exit, code), 4);
	session->result->exec_errno =
		(int)bytes_uint(payload, offsetof(struct message_exit, exec_errno), 4);
	end_session(session, SESSION_COMMAND_ENDED, NULL);
}

static void on_tracepoint(struct session *session, const struct channel *channel,
			  struct bytes payload)
{
	g_autoptr(GError) error = NULL;

	if (session->config->probes && !probes_add_format(session->config->probes, payload, &error))
		end_session(session, SESSION_FAILED, g_strdup(error->message));
	else
		reply(channel);
}

static void on_message(struct session *session, const struct channel *channel,
		       const struct channel_message *message)
{
	g_autofree char *text = channel_text(message);

	/* Only the built-in init has the say over a run. */
	if (session->guest->was_running && message->type < MESSAGE_MARK)
		return;

	switch (message->type) {
	case MESSAGE_HELLO:
		on_hello(session, channel);
		break;
	case MESSAGE_START:
		memcpy(&session->streams.backlog, message->payload.data,
		       MIN(message->payload.size, sizeof(session->streams.backlog)));
		window_open(&session->window);
		streams_send_window_size(&session->streams);
		reply(channel);
		break;
	case MESSAGE_STOP:
		window_close(&session->window);
		channel_send(channel, MESSAGE_TAKEN, NULL, 0);
		break;
	case MESSAGE_MARK:
		window_mark(&session->window, text);
		reply(channel);
		break;
	case MESSAGE_STDOUT:
	case MESSAGE_STDERR:
		if (session->streams.channel)
			streams_add_output(&session->streams,
					   message->type == MESSAGE_STDOUT ? STDOUT_FILENO :
									     STDERR_FILENO,
					   message->payload, true);
		break;
	case MESSAGE_WANT_STDIN:
		session->streams.input_wanted = session->streams.channel;
		break;
	case MESSAGE_EXIT:
		on_exit_message(session, message->payload);
		break;
	case MESSAGE_TRACEPOINT:
		on_tracepoint(session, channel, message->payload);
		break;
	case MESSAGE_FAILED:
		end_session(session, SESSION_FAILED, g_strconcat("in the guest: ", text, NULL));
		break;
	default:
		services_answer(&session->services, channel, message);
		window_set_looking(&session->window, services_need_looks(&session->services));
	}
}

static bool read_channel(struct session *session, struct channel *channel)
{
	struct channel_message message;
	bool arrived = channel_fill(channel);

	while (channel_next(channel, &message))
		on_message(session, channel, &message);
	return arrived;
}

static bool read_console(struct session *session)
{
	const struct session_config *config = session->config;
	uint8_t buffer[4096];
	ssize_t size =
		recv(session->guest->lines[LINE_CONSOLE], buffer, sizeof(buffer), MSG_DONTWAIT);
	struct bytes text = { buffer, (size_t)MAX(size, 0) };

	if (!text.size)
		return false;
	console_feed(&session->health.console, text);
	if (config->console_fd == STDOUT_FILENO)
		streams_add_output(&session->streams, STDOUT_FILENO, text, false);
	else if (config->console_fd >= 0 &&
		 !fd_write_all(config->console_fd, text.data, text.size) && errno != EPIPE)
		session->console_errno = errno;
	return true;
}

static void interrupt(struct session *session, int signal)
{
	if (session->result->end == SESSION_RUNNING)
		session->result->code = signal;
	end_session(session, SESSION_SIGNAL, NULL);
	session->interrupted = true;
}

static void on_control(void *context, const char *word)
{
	struct session *session = context;

	if (strcmp(word, "end") == 0)
		end_session(session, SESSION_CONTROL, NULL);
	else if (strcmp(word, "start") == 0 || strcmp(word, "stop") == 0)
		window_hold(&session->window, strcmp(word, "stop") == 0);
	else
		window_mark(&session->window, word);
}

static void show_progress(const struct session *session, const struct session_progress *progress)
{
	if (session->config->display)
		session->config->display->progress(session->config->display->context, progress);
}

static gboolean on_ready(int fd, GIOCondition condition, void *context)
{
	struct session *session = context;
	const struct session_config *config = session->config;
	enum wait wait = 0;
	uint8_t signal;

	while (session->watches[wait].source != g_main_current_source())
		wait++;
	switch (wait) {
	case WAIT_CONSOLE:
		read_console(session);
		break;
	case WAIT_SERIAL:
	case WAIT_VIRTIO:
		if (!read_channel(session, &session->channels[wait - WAIT_SERIAL]) &&
		    (condition & G_IO_HUP))
			session->hung_up[wait] = true;
		break;
	case WAIT_INPUT:
		streams_send_input(&session->streams);
		break;
	case WAIT_OUTPUT:
		show_progress(session, NULL);
		streams_write_output(&session->streams);
		break;
	case WAIT_CONTROL:
		control_serve(fd, on_control, session);
		break;
	case WAIT_SIGNAL:
		if (read(config->signal_fd, &signal, sizeof(signal)) != sizeof(signal))
			break;
		if (signal == SIGWINCH)
			streams_send_window_size(&session->streams);
		else
			interrupt(session, signal);
		break;
	default:
		session->target_ended = true;
	}
	return G_SOURCE_CONTINUE;
}

static GSource *add_source(struct session *session, GSource *source, GSourceFunc callback)
{
	g_source_set_callback(source, callback, session, NULL);
	g_source_attach(source, session->loop);
	g_source_unref(source);
	return source;
}

/* @fd may be -1. */
static void watch(struct session *session, enum wait wait, int fd)
{
	struct watch *watch = &session->watches[wait];

	if (watch->source && watch->fd != fd)
		g_source_destroy(g_steal_pointer(&watch->source));
	watch->fd = fd;
	if (!watch->source && fd >= 0)
		watch->source = add_source(
			session, g_unix_fd_source_new(fd, wait == WAIT_OUTPUT ? G_IO_OUT : G_IO_IN),
			G_SOURCE_FUNC(on_ready));
}

/* Serves whatever is ready before @deadline_ns. */
static void serve(struct session *session, uint64_t deadline_ns)
{
	const struct session_config *config = session->config;
	bool reading = !streams_are_full(&session->streams);

	for (unsigned line = 0; line < LINE_COUNT; line++)
		watch(session, line,
		      reading && !session->hung_up[line] ? session->guest->lines[line] : -1);
	watch(session, WAIT_INPUT, streams_input_fd(&session->streams));
	watch(session, WAIT_OUTPUT, streams_output_fd(&session->streams));
	watch(session, WAIT_SIGNAL, config->signal_fd);
	watch(session, WAIT_CONTROL, session->control_fd);
	watch(session, WAIT_TARGET, session->target_ended ? -1 : config->target->end_fd);
	g_source_set_ready_time(session->alarm, (gint64)(deadline_ns / NS_PER_US) + 1);
	g_main_context_iteration(session->loop, true);
}

static uint64_t timeout_deadline(const struct session *session)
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
	end_session(session, SESSION_COMMAND_ENDED, NULL);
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
		add_source(session, g_child_watch_source_new(command->pid),
			   G_SOURCE_FUNC(on_host_command_end));
		return;
	}
	session->result->exec_errno = error->code == G_SPAWN_ERROR_NOENT ? ENOENT : EACCES;
	session->result->code = error->code == G_SPAWN_ERROR_NOENT ? 127 : 126;
	end_session(session, SESSION_COMMAND_ENDED, NULL);
}

static uint64_t interval_deadline(const struct session *session)
{
	const struct window_observer *observer = session->config->observer;

	return period_deadline(session, observer ? observer->interval_ns : 0, session->intervals);
}

static void tick(struct session *session, uint64_t now_ns)
{
	const struct window_observer *observer = session->config->observer;
	bool ends_interval = now_ns >= interval_deadline(session);

	if (!observer)
		return;
	if (!observer->tick(observer->context, ends_interval))
		end_session(session, SESSION_FAILED, NULL);
	if (ends_interval)
		session->intervals =
			(clock_now_ns() - session->window.first_opened_ns) / observer->interval_ns;
}

/*
 * A daemon that has died is the cause of the machine's complaint, but it is the effect of the
 * machine's end. Either failure outranks what the guest made of it.
 */
static void check_machine(struct session *session)
{
	struct target *target = session->config->target;
	struct session_result *result = session->result;
	g_autoptr(GError) error = NULL;

	if (!guest_check(session->guest, &error) &&
	    poll(&(struct pollfd){ target->end_fd, POLLIN, 0 }, 1, 0) > 0)
		g_clear_error(&error);
	if (!error && target->ops->check)
		target->ops->check(target, &error);
	if (!error)
		return;
	if (result->end == SESSION_COMMAND_ENDED)
		result->end = SESSION_RUNNING;
	end_session(session, SESSION_FAILED, g_strdup(error->message));
}

/* Init does not outlive its kernel. */
static void check_kexec(struct session *session)
{
	if (vitals_replaced(&session->health.vitals, session->result->booted) &&
	    session->guest->has_command)
		end_session(session, SESSION_CRASH,
			    g_strdup("it began a kexec before the command ended"));
}

static void report_progress(struct session *session, uint64_t now_ns)
{
	const struct session_config *config = session->config;
	struct session_progress progress = {
		.booted = session->result->booted || !session->guest->starts_our_init,
		.sampling = session->window.is_open,
		.mid_line = session->streams.mid_line,
		.elapsed_ns = now_ns - session->started_ns,
		.samples = config->writer ? writer_samples(config->writer) : 0,
	};

	session->progress_ns = now_ns + PROGRESS_INTERVAL_NS;
	show_progress(session, &progress);
	tick(session, now_ns);
	if (config->is_watched && progress.sampling)
		target_flush(config->target);
	if (!session->guest->was_running && progress.booted)
		vitals_find_kernel(&session->health.vitals);
	check_kexec(session);
	session->kernel_ended =
		!session->guest->was_running && health_check(&session->health, now_ns);
	if (config->writer && writer_has_failed(config->writer))
		end_session(session, SESSION_FAILED, NULL);
	check_machine(session);
}

static void switch_output(struct session *session)
{
	const struct session_switcher *switcher = &session->config->switcher;
	struct session_result ended = { .end = SESSION_SWITCH };

	control_serve(session->control_fd, on_control, session);
	watch(session, WAIT_CONTROL, -1);
	ended.sampled_ns = window_take_time(&session->window, &ended.phase_ns);
	session->control_fd = switcher->next(switcher->context, &ended);
	session_result_clear(&ended);
	session->switches =
		(clock_now_ns() - session->window.first_opened_ns) / switcher->interval_ns;
	if (writer_has_failed(session->config->writer))
		end_session(session, SESSION_FAILED, NULL);
}

static void run_until_end(struct session *session)
{
	const struct session_config *config = session->config;

	while (session->result->end == SESSION_RUNNING && !session->target_ended &&
	       !session->kernel_ended) {
		uint64_t timeout_ns = timeout_deadline(session);
		uint64_t duration_ns = period_deadline(session, config->duration_ns, 0);
		uint64_t progress_ns = MIN(session->progress_ns, interval_deadline(session));
		uint64_t switch_ns =
			period_deadline(session, config->switcher.interval_ns, session->switches);
		uint64_t now_ns = clock_now_ns();

		if (now_ns >= duration_ns)
			end_session(session, SESSION_DURATION, NULL);
		else if (now_ns >= timeout_ns)
			end_session(session, SESSION_TIMEOUT, NULL);
		else if (now_ns >= progress_ns)
			report_progress(session, now_ns);
		else if (now_ns >= switch_ns)
			switch_output(session);
		else
			serve(session,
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
	window_hold(&session->window, false);
	window_open(&session->window);
	target->ops->set_mode(target, TARGET_SAMPLE);
	while (clock_now_ns() < deadline_ns && !session->target_ended && !session->interrupted)
		serve(session, deadline_ns);
}

static void end_by_power_off(struct session *session, const char *how)
{
	bool has_command = session->guest->has_command || session->config->host_command;

	end_session(session, SESSION_POWER_OFF,
		    has_command ? g_strconcat(how, " before the command ended", NULL) : NULL);
}

static void end_by_crash(struct session *session, const char *how)
{
	end_session(session, SESSION_CRASH, g_strdup(how));
}

/* The guest ended by itself, or has stopped for good. */
static void explain_end(struct session *session, enum target_end end)
{
	struct health *health = &session->health;

	if (session->guest->was_running)
		return end_by_power_off(session, "the domain ended");
	switch (health_explain_end(health)) {
	case HEALTH_PANIC:
		return end_by_crash(session, *health->console.panic ? health->console.panic :
								      "a kernel panic");
	case HEALTH_POWER_OFF:
		return end_by_power_off(session, "the guest powered off");
	case HEALTH_HALT:
		return end_by_power_off(session, "the guest halted");
	case HEALTH_REBOOT:
		if (session->guest->has_command)
			return end_by_crash(session, "it rebooted before the command ended");
		return end_session(session, SESSION_POWER_OFF, NULL);
	case HEALTH_UNEXPLAINED:
		if (health->halted)
			return end_by_crash(session, "every vCPU halted with interrupts off");
		return end_by_crash(session,
				    end == TARGET_TRIPLE_FAULT ?
					    "a triple fault" :
					    "it reset without a word, as after a triple fault");
	}
}

/* What the guest sent before it stopped is still in the sockets. */
static void read_the_rest(struct session *session)
{
	while (read_console(session))
		;
	for (unsigned i = 0; i < G_N_ELEMENTS(session->channels); i++)
		while (read_channel(session, &session->channels[i]))
			;
	session->streams.input_wanted = false;
	if (session->result->end != SESSION_COMMAND_ENDED)
		streams_add_backlog(&session->streams, &session->config->target->ram);
}

/* The reader may take its time, unless the run was cut short. */
static void write_the_rest(struct session *session)
{
	enum session_end end = session->result->end;
	uint64_t deadline_ns = clock_now_ns() + NS_PER_S;

	if (end != SESSION_SIGNAL && end != SESSION_TIMEOUT)
		deadline_ns = MAX(deadline_ns,
				  session->config->timeout_ns ? timeout_deadline(session) : NEVER);
	session->interrupted = false;
	while (streams_output_fd(&session->streams) >= 0 && clock_now_ns() < deadline_ns &&
	       !session->interrupted)
		serve(session, clock_now_ns() + PROGRESS_INTERVAL_NS);
}

static char *describe_lost_output(const struct session *session)
{
	if (session->streams.write_errno)
		return g_strconcat("some of the guest's output could not be written: ",
				   g_strerror(session->streams.write_errno), NULL);
	if (streams_output_fd(&session->streams) >= 0)
		return g_strdup("some of the guest's output was not read in time");
	if (session->console_errno)
		return g_strconcat("the console file is incomplete: ",
				   g_strerror(session->console_errno), NULL);
	return NULL;
}

static void sum_up(struct session *session)
{
	struct session_result *result = session->result;
	GPtrArray *notes = session->config->target->notes;

	result->sampled_ns = session->window.open_ns;
	result->phase_ns = session->window.phase_ns;
	g_free(session->window.phase);
	result->console_tail = console_tail(&session->health.console);
	result->has_faults = !session->guest->was_running;
	if (result->has_faults) {
		result->oopses = health_sum_up(&session->health, CONSOLE_OOPS, notes);
		result->warnings = health_sum_up(&session->health, CONSOLE_WARNING, notes);
	}
	if (session->health.vitals.is_replaced && !session->guest->has_command)
		text_add(notes, "the guest started another kernel by kexec, whose code gets no "
				"names\nGive that one as --kernel.");
	if (result->end == SESSION_POWER_OFF && result->reason)
		g_ptr_array_add(notes, g_strdup(result->reason));
	result->lost_output = describe_lost_output(session);
	if (result->lost_output)
		g_ptr_array_add(notes, g_strdup(result->lost_output));
}

static void stop(struct session *session)
{
	struct target *target = session->config->target;
	g_autoptr(GError) error = NULL;
	enum target_end end;

	window_finish(&session->window);
	check_machine(session);
	end = target->ops->stop(target, &error);
	session->target_ended = true;
	read_the_rest(session);
	if (error)
		end_session(session, SESSION_FAILED, g_strdup(error->message));
	check_kexec(session);
	explain_end(session, end);
}

void session_run(struct session *session, const struct session_config *config,
		 struct session_result *result)
{
	const struct guest *guest = config->guest;

	*result = (struct session_result){ .booted = guest->was_running };
	session->config = config;
	session->guest = guest;
	session->result = result;
	session->control_fd = config->control_fd;
	session->window = (struct window){ .observer = config->observer,
					   .target = config->target,
					   .clock = config->clock,
					   .sampler = config->sampler,
					   .writer = config->writer,
					   .probes = config->probes,
					   .held = config->held,
					   .phase_ns = json_object_new_object() };
	session->channels[0].fd = guest->lines[LINE_SERIAL];
	session->channels[1].fd = guest->lines[LINE_VIRTIO];
	memcpy(session->streams.fds, config->stream_fds, sizeof(config->stream_fds));
	if (!guest->was_running)
		health_init(&session->health, guest->machine, config->target);
	services_init(&session->services, guest->modules, config->sampler, config->target->notes);

	session->started_ns = clock_now_ns();
	config->clock->launch_host_ns = session->started_ns;
	if (config->sampler && config->timeout_ns)
		sampler_expect_timeout(config->sampler, timeout_deadline(session) - LAST_LOOK_NS);
	if (config->sample_boot)
		window_open(&session->window);
	config->target->ops->start(config->target);
	if (config->host_command)
		start_host_command(session);
	run_until_end(session);
	if (session->host_command.pid)
		kill(session->host_command.pid, SIGTERM);
	if (result->end == SESSION_TIMEOUT && config->sampler && !config->observer &&
	    !(session->window.is_open && config->has_timer))
		take_last_look(session);
	stop(session);
	write_the_rest(session);
	sum_up(session);

	streams_clear(&session->streams);
	services_clear(&session->services);
}

static gboolean on_alarm(void *context)
{
	return G_SOURCE_CONTINUE;
}

struct session *session_new(void)
{
	struct session *session = g_new0(struct session, 1);

	session->loop = g_main_context_new();
	session->alarm = add_source(session, g_timeout_source_new(G_MAXINT), on_alarm);
	return session;
}

void session_free(struct session *session)
{
	g_main_context_unref(session->loop);
	child_clear(&session->host_command);
	g_free(session);
}

static gboolean on_interrupt(void *session)
{
	interrupt(session, SIGINT);
	return G_SOURCE_REMOVE;
}

void session_interrupt(struct session *session)
{
	add_source(session, g_timeout_source_new(0), on_interrupt);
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
