#include "host/record/session.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>

#include "host/profile/clock.h"
#include "host/profile/text.h"
#include "host/record/console.h"
#include "host/record/control.h"
#include "host/record/host_command.h"
#include "host/record/services.h"
#include "host/record/streams.h"
#include "symbols/file.h"

#define PROGRESS_INTERVAL_NS (250 * NS_PER_MS)

/* A hang outside the window is sampled for this long, so that the recording names it. */
#define LAST_LOOK_NS (500 * NS_PER_MS)

/* For the rest of a panic's report, and for a reset that may follow it. */
#define LAST_WORDS_NS (500 * NS_PER_MS)

#define NEVER UINT64_MAX

enum wait {
	WAIT_CONSOLE = LINE_CONSOLE,
	WAIT_SERIAL = LINE_SERIAL,
	WAIT_VIRTIO = LINE_VIRTIO,
	WAIT_INPUT,
	WAIT_OUTPUT,
	WAIT_SIGNAL,
	WAIT_CONTROL,
	WAIT_TARGET,
	WAIT_HOST_COMMAND,
	WAIT_COUNT,
};

struct session {
	const struct session_config *config;
	struct session_result *result;
	enum launch_kind kind;
	int lines[LINE_COUNT];
	struct window window;
	struct console console;
	struct channel channels[2];
	struct streams streams;
	struct services services;
	bool target_ended;
	int console_errno;
	struct host_command host_command;

	uint64_t started_ns;
	uint64_t progress_ns;
	uint64_t intervals; /* that have ended */
	uint64_t final_ns;  /* when the console's last words have had their time */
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
	if (session->kind == LAUNCH_BOOT)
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

static void on_message(struct session *session, const struct channel *channel,
		       const struct channel_message *message)
{
	g_autofree char *text = channel_text(message);

	/* Only the built-in init has the say over a run. */
	if (session->kind == LAUNCH_NONE && message->type < MESSAGE_MARK)
		return;

	switch (message->type) {
	case MESSAGE_HELLO:
		on_hello(session, channel);
		break;
	case MESSAGE_START:
		window_open(&session->window);
		streams_send_window_size(&session->streams);
		reply(channel);
		break;
	case MESSAGE_STOP:
		window_close(&session->window);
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
	ssize_t size = recv(session->lines[LINE_CONSOLE], buffer, sizeof(buffer), MSG_DONTWAIT);
	struct bytes text = { buffer, (size_t)MAX(size, 0) };

	if (!text.size)
		return false;
	console_feed(&session->console, text);
	if (config->console_fd == STDOUT_FILENO)
		streams_add_output(&session->streams, STDOUT_FILENO, text, false);
	else if (config->console_fd >= 0 &&
		 !file_write_all(config->console_fd, text.data, text.size))
		session->console_errno = errno;
	if ((session->console.signs & CONSOLE_FINAL) && session->final_ns == NEVER)
		session->final_ns = clock_now_ns() + LAST_WORDS_NS;
	return true;
}

/* Returns whether it was one that ends the run. */
static bool read_signal(struct session *session)
{
	uint8_t signal;

	if (read(session->config->signal_fd, &signal, sizeof(signal)) != sizeof(signal))
		return false;
	if (signal == SIGWINCH) {
		streams_send_window_size(&session->streams);
		return false;
	}
	if (session->result->end == SESSION_RUNNING)
		session->result->code = signal;
	end_session(session, SESSION_SIGNAL, NULL);
	return true;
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

/* Serves whatever is ready before @deadline_ns. Returns false if a signal says to give up. */
static bool serve(struct session *session, uint64_t deadline_ns)
{
	const struct session_config *config = session->config;
	uint64_t now_ns = clock_now_ns();
	struct timespec timeout = clock_timespec(deadline_ns - MIN(deadline_ns, now_ns));
	bool reading = !streams_are_full(&session->streams);
	struct pollfd waits[WAIT_COUNT] = {
		[WAIT_SIGNAL] = { config->signal_fd, POLLIN, 0 },
		[WAIT_CONTROL] = { config->control_fd, POLLIN, 0 },
		[WAIT_TARGET] = { session->target_ended ? -1 : config->target->end_fd, POLLIN, 0 },
		[WAIT_HOST_COMMAND] = { session->host_command.fd, POLLIN, 0 },
	};

	for (unsigned line = 0; line < LINE_COUNT; line++)
		waits[line] = (struct pollfd){ reading ? session->lines[line] : -1, POLLIN, 0 };
	streams_prepare(&session->streams, &waits[WAIT_INPUT]);
	if (ppoll(waits, WAIT_COUNT, &timeout, NULL) <= 0)
		return true;
	if (waits[WAIT_OUTPUT].revents)
		config->progress(config->progress_context, NULL);
	streams_serve(&session->streams, &waits[WAIT_INPUT]);
	if (waits[WAIT_CONSOLE].revents)
		read_console(session);
	for (unsigned i = 0; i < G_N_ELEMENTS(session->channels); i++)
		if (waits[WAIT_SERIAL + i].revents &&
		    !read_channel(session, &session->channels[i]) &&
		    (waits[WAIT_SERIAL + i].revents & POLLHUP))
			session->lines[LINE_SERIAL + i] = -1;
	if (waits[WAIT_CONTROL].revents)
		control_serve(config->control_fd, on_control, session);
	session->target_ended |= waits[WAIT_TARGET].revents != 0;
	return !waits[WAIT_SIGNAL].revents || !read_signal(session);
}

static uint64_t timeout_deadline(const struct session *session)
{
	const struct session_config *config = session->config;

	if (config->timeout_ns)
		return session->started_ns + config->timeout_ns;
	if (session->result->booted || session->kind == LAUNCH_OWN_INITRD)
		return NEVER;
	return session->started_ns + SESSION_BOOT_TIMEOUT_S * NS_PER_S;
}

static uint64_t duration_deadline(const struct session *session)
{
	uint64_t opened_ns = session->window.first_opened_ns;

	return session->config->duration_ns && opened_ns ?
		       opened_ns + session->config->duration_ns :
		       NEVER;
}

static void start_host_command(struct session *session)
{
	int failure = host_command_start(&session->host_command, session->config->host_command,
					 session->config->stream_fds);

	if (!failure)
		return;
	session->result->exec_errno = failure;
	session->result->code = failure == ENOENT ? 127 : 126;
	end_session(session, SESSION_COMMAND_ENDED, NULL);
}

static uint64_t interval_deadline(const struct session *session)
{
	const struct window_observer *observer = session->config->observer;
	uint64_t opened_ns = session->window.first_opened_ns;

	return observer && observer->interval_ns && opened_ns ?
		       opened_ns + (session->intervals + 1) * observer->interval_ns :
		       NEVER;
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

static void report_progress(struct session *session, uint64_t now_ns)
{
	const struct session_config *config = session->config;
	struct session_progress progress = {
		.booted = session->result->booted || session->kind == LAUNCH_OWN_INITRD,
		.sampling = session->window.is_open,
		.mid_line = session->streams.mid_line,
		.elapsed_ns = now_ns - session->started_ns,
		.samples = config->writer ? writer_samples(config->writer) : 0,
	};
	g_autoptr(GError) error = NULL;

	session->progress_ns = now_ns + PROGRESS_INTERVAL_NS;
	config->progress(config->progress_context, &progress);
	tick(session, now_ns);
	if (config->writer && writer_has_failed(config->writer))
		end_session(session, SESSION_FAILED, NULL);
	if (config->launch && !launch_check_daemons(config->launch, &error) &&
	    !session->target_ended)
		end_session(session, SESSION_FAILED, g_strdup(error->message));
}

static void run_until_end(struct session *session)
{
	while (session->result->end == SESSION_RUNNING && !session->target_ended) {
		uint64_t timeout_ns = timeout_deadline(session),
			 duration_ns = duration_deadline(session);
		uint64_t progress_ns = MIN(session->progress_ns, interval_deadline(session));
		uint64_t now_ns = clock_now_ns();

		if (now_ns >= session->final_ns)
			break;
		if (now_ns >= duration_ns)
			end_session(session, SESSION_DURATION, NULL);
		else if (now_ns >= timeout_ns)
			end_session(session, SESSION_TIMEOUT, NULL);
		else if (now_ns >= progress_ns)
			report_progress(session, now_ns);
		else
			serve(session, MIN(MIN(timeout_ns, duration_ns), progress_ns));
		if (session->result->end == SESSION_RUNNING &&
		    host_command_reap(&session->host_command, &session->result->code))
			end_session(session, SESSION_COMMAND_ENDED, NULL);
	}
}

static void take_last_look(struct session *session)
{
	uint64_t deadline_ns = clock_now_ns() + LAST_LOOK_NS;

	window_mark(&session->window, "after-timeout");
	window_hold(&session->window, false);
	window_open(&session->window);
	while (clock_now_ns() < deadline_ns && !session->target_ended &&
	       serve(session, deadline_ns))
		;
}

/* The guest ended by itself, or has said its last words. */
static void explain_end(struct session *session, enum target_end end)
{
	unsigned signs = session->console.signs;
	bool has_command = session->kind == LAUNCH_COMMAND;

	if (signs & CONSOLE_PANIC)
		end_session(session, SESSION_CRASH, g_strdup(session->console.panic));
	else if (session->kind == LAUNCH_NONE || (signs & CONSOLE_POWER_OFF) ||
		 ((signs & CONSOLE_REBOOT) && !has_command))
		end_session(session, SESSION_POWER_OFF, NULL);
	else if (signs & CONSOLE_REBOOT)
		end_session(session, SESSION_CRASH,
			    g_strdup("it rebooted before the command ended"));
	else if (end == TARGET_TRIPLE_FAULT)
		end_session(session, SESSION_CRASH, g_strdup("a triple fault"));
	else
		end_session(session, SESSION_CRASH,
			    g_strdup("it reset without a word, as after a triple fault"));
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
}

/* The reader may take its time, unless the run was cut short. */
static void write_the_rest(struct session *session)
{
	enum session_end end = session->result->end;
	uint64_t deadline_ns = clock_now_ns() + NS_PER_S;

	if (end != SESSION_SIGNAL && end != SESSION_TIMEOUT)
		deadline_ns = MAX(deadline_ns,
				  session->config->timeout_ns ? timeout_deadline(session) : NEVER);
	while (streams_have_output(&session->streams) && clock_now_ns() < deadline_ns &&
	       serve(session, clock_now_ns() + PROGRESS_INTERVAL_NS))
		;
}

static void add_notes(const struct session *session)
{
	GPtrArray *notes = session->config->target->notes;
	int output_errno = session->streams.write_errno			  ?:
				   streams_have_output(&session->streams) ? ETIMEDOUT :
									    0;

	if ((session->console.signs & CONSOLE_OOPS) && session->result->end != SESSION_CRASH)
		g_ptr_array_add(notes,
				g_strdup("the guest kernel oopsed; --console FILE keeps its log"));
	if (session->console_errno)
		g_ptr_array_add(notes, g_strconcat("the console file is incomplete: ",
						   g_strerror(session->console_errno), NULL));
	if (output_errno)
		g_ptr_array_add(notes,
				g_strconcat("some of the guest's output could not be written: ",
					    g_strerror(output_errno), NULL));
}

static void stop(struct session *session)
{
	struct target *target = session->config->target;
	g_autoptr(GError) error = NULL;
	enum target_end end;

	window_finish(&session->window);
	end = target->ops->stop(target, &error);
	session->target_ended = true;
	read_the_rest(session);
	if (error)
		end_session(session, SESSION_FAILED, g_strdup(error->message));
	explain_end(session, end);
}

void session_run(const struct session_config *config, struct session_result *result)
{
	g_autofree struct session *session = g_new0(struct session, 1);

	*result = (struct session_result){ 0 };
	session->config = config;
	session->result = result;
	session->window = (struct window){ .observer = config->observer,
					   .target = config->target,
					   .writer = config->writer,
					   .held = config->held };
	session->kind = config->launch ? config->launch->kind : LAUNCH_NONE;
	result->booted = !config->launch;
	for (unsigned line = 0; line < LINE_COUNT; line++)
		session->lines[line] = config->launch	   ? config->launch->lines[line] :
				       line == LINE_SERIAL ? config->agent_fd :
							     -1;
	session->channels[0].fd = session->lines[LINE_SERIAL];
	session->channels[1].fd = session->lines[LINE_VIRTIO];
	memcpy(session->streams.fds, config->stream_fds, sizeof(config->stream_fds));
	session->final_ns = NEVER;
	session->host_command.fd = -1;
	services_init(&session->services, config->launch ? config->launch->modules : NULL,
		      config->sampler, config->target->notes);

	session->started_ns = clock_now_ns();
	if (config->sampler)
		config->sampler->epoch_ns = session->started_ns;
	if (config->sample_boot)
		window_open(&session->window);
	config->target->ops->start(config->target);
	if (config->host_command)
		start_host_command(session);
	run_until_end(session);
	host_command_abandon(&session->host_command);
	if (result->end == SESSION_TIMEOUT && !session->window.is_open && config->sampler &&
	    !config->observer)
		take_last_look(session);
	stop(session);
	write_the_rest(session);
	add_notes(session);

	result->sampled_ns = session->window.open_ns;
	result->console_tail = console_tail(&session->console);
	streams_clear(&session->streams);
	services_clear(&session->services);
}

void session_result_clear(struct session_result *result)
{
	g_clear_pointer(&result->reason, g_free);
	g_clear_pointer(&result->console_tail, g_free);
}

const char *session_end_name(enum session_end end)
{
	static const char *const names[] = { "running",	 "command", "booted",  "power-off",
					     "duration", "signal",  "timeout", "crash",
					     "failure",	 "control" };

	return names[end];
}
