/* What a session does with the messages and the console text that the guest sends. */
#include <sys/socket.h>

#include "host/probe/probes.h"
#include "host/session/session_private.h"

static void reply(const struct channel *channel)
{
	channel_send(channel, MESSAGE_REPLY, NULL, 0);
}

static void on_exit_message(struct session *session, struct bytes payload)
{
	if (session->result->end != SESSION_RUNNING)
		return;
	session->result->code =
		(uint8_t)bytes_uint(payload, offsetof(struct message_exit, code), 4);
	session->result->exec_errno =
		(int)bytes_uint(payload, offsetof(struct message_exit, exec_errno), 4);
	ending_set(session, SESSION_COMMAND_ENDED, NULL);
}

/* These start and end the run, so they are taken only from the built-in init. */
static void on_init_message(struct session *session, const struct channel *channel,
			    const struct channel_message *message, const char *text)
{
	g_autoptr(GError) error = NULL;

	switch (message->type) {
	case MESSAGE_HELLO:
		session->result->booted = true;
		session->streams.channel = channel;
		if (!session->guest->has_command && !session->guest->has_own_init)
			ending_set(session, SESSION_BOOTED, NULL);
		else
			reply(channel);
		break;
	case MESSAGE_START:
		memcpy(&session->streams.backlog, message->payload.data,
		       MIN(message->payload.size, sizeof(session->streams.backlog)));
		window_set_wanted(&session->window, true);
		streams_send_window_size(&session->streams);
		reply(channel);
		break;
	case MESSAGE_STOP:
		window_set_wanted(&session->window, false);
		channel_send(channel, MESSAGE_TAKEN, NULL, 0);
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
		if (session->config->probes &&
		    !probes_add_format(session->config->probes, message->payload, &error))
			ending_set(session, SESSION_FAILED, g_strdup(error->message));
		else
			reply(channel);
		break;
	case MESSAGE_FAILED:
		ending_set(session, SESSION_FAILED, g_strconcat("in the guest: ", text, NULL));
		break;
	default:
		break;
	}
}

bool messages_read(struct session *session, struct channel *channel)
{
	struct channel_message message;
	bool arrived = channel_fill(channel);

	while (channel_next(channel, &message)) {
		g_autofree char *text = channel_text(&message);

		if (message.type == MESSAGE_MARK) {
			window_mark(&session->window, text);
			reply(channel);
		} else if (services_answer(&session->services, channel, &message)) {
			window_set_looking(&session->window, session->services.looks_left);
		} else if (session->guest->starts_our_init) {
			on_init_message(session, channel, &message, text);
		}
	}
	return arrived;
}

bool messages_read_console(struct session *session)
{
	const struct session_config *config = session->config;
	struct guest_health *health = session->guest->health;
	uint8_t buffer[4096];
	ssize_t size =
		recv(session->guest->lines[LINE_CONSOLE], buffer, sizeof(buffer), MSG_DONTWAIT);
	struct bytes text = { buffer, (size_t)MAX(size, 0) };

	if (!text.size)
		return false;
	if (health->read_console)
		health->read_console(health, text);
	if (config->console_fd == STDOUT_FILENO)
		streams_add_output(&session->streams, STDOUT_FILENO, text, false);
	else if (config->console_fd >= 0 &&
		 !fd_write_all(config->console_fd, text.data, text.size) && errno != EPIPE)
		session->console_errno = errno;
	return true;
}
