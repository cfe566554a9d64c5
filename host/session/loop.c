/* A session's main loop: the descriptors that it waits for, and who serves each. */
#include <signal.h>

#include <glib-unix.h>

#include "host/session/control.h"
#include "host/session/session_private.h"

static void interrupt(struct session *session, int signal)
{
	if (session->result->end == SESSION_RUNNING)
		session->result->code = signal;
	ending_set(session, SESSION_SIGNAL, NULL);
	session->interrupted = true;
}

static void on_control(void *context, const char *word)
{
	struct session *session = context;

	if (strcmp(word, "end") == 0)
		ending_set(session, SESSION_CONTROL, NULL);
	else if (strcmp(word, "start") == 0 || strcmp(word, "stop") == 0)
		window_set_stopped(&session->window, strcmp(word, "stop") == 0);
	else
		window_mark(&session->window, word);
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
		messages_read_console(session);
		break;
	case WAIT_SERIAL:
	case WAIT_VIRTIO:
		if (!messages_read(session, &session->channels[wait - WAIT_SERIAL]) &&
		    (condition & G_IO_HUP))
			session->hung_up[wait] = true;
		break;
	case WAIT_INPUT:
		streams_send_input(&session->streams);
		break;
	case WAIT_OUTPUT:
		session_show_progress(session, NULL);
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

GSource *loop_add_source(struct session *session, GSource *source, GSourceFunc callback)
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
		watch->source = loop_add_source(
			session, g_unix_fd_source_new(fd, wait == WAIT_OUTPUT ? G_IO_OUT : G_IO_IN),
			G_SOURCE_FUNC(on_ready));
}

void loop_serve(struct session *session, uint64_t deadline_ns)
{
	const struct session_config *config = session->config;
	bool reading = !streams_are_full(&session->streams);

	for (unsigned line = 0; line < LINE_COUNT; line++)
		watch(session, line,
		      reading && !session->hung_up[line] ? session->guest->lines[line] : -1);
	watch(session, WAIT_INPUT, session->streams.input_wanted ? config->stream_fds[0] : -1);
	watch(session, WAIT_OUTPUT, streams_output_fd(&session->streams));
	watch(session, WAIT_SIGNAL, config->signal_fd);
	watch(session, WAIT_CONTROL, session->control_fd);
	watch(session, WAIT_TARGET, session->target_ended ? -1 : config->target->end_fd);
	g_source_set_ready_time(session->alarm, (gint64)(deadline_ns / NS_PER_US) + 1);
	g_main_context_iteration(session->loop, true);
}

void loop_drop_control(struct session *session)
{
	control_serve(session->control_fd, on_control, session);
	watch(session, WAIT_CONTROL, -1);
}

static gboolean on_alarm(void *context)
{
	return G_SOURCE_CONTINUE;
}

struct session *session_new(void)
{
	struct session *session = g_new0(struct session, 1);

	session->loop = g_main_context_new();
	session->alarm = loop_add_source(session, g_timeout_source_new(G_MAXINT), on_alarm);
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
	loop_add_source(session, g_timeout_source_new(0), on_interrupt);
}
