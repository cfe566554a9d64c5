/* The end of a session: its cause, the guest's last output, and the result. */
#include <poll.h>

#include "host/session/session_private.h"

void ending_set(struct session *session, enum session_end end, char *reason)
{
	if (session->result->end == SESSION_RUNNING) {
		session->result->end = end;
		session->result->reason = g_steal_pointer(&reason);
	}
	g_free(reason);
}

/*
 * A daemon that has died is the cause of the machine's complaint, but it is the effect of the
 * machine's end. Either failure outranks what the guest made of it.
 */
void ending_check_machine(struct session *session)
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
	ending_set(session, SESSION_FAILED, g_strdup(error->message));
}

/* This counts only if nothing else has ended the run. */
static void explain_end(struct session *session, enum target_end target_end)
{
	struct guest_health *health = session->guest->health;
	struct guest_end end = health->explain_end(health, target_end, session->result->booted);
	bool has_command = session->guest->has_command || session->config->host_command;

	if (end.crashed)
		ending_set(session, SESSION_CRASH, g_strdup(end.how));
	else
		ending_set(session, SESSION_POWER_OFF,
			   has_command ? g_strconcat(end.how, " before the command ended", NULL) :
					 NULL);
}

/* What the guest sent before it stopped is still in the sockets. */
static void read_the_rest(struct session *session)
{
	while (messages_read_console(session))
		;
	for (unsigned i = 0; i < G_N_ELEMENTS(session->channels); i++)
		while (messages_read(session, &session->channels[i]))
			;
	session->streams.input_wanted = false;
	if (session->result->end != SESSION_COMMAND_ENDED && session->streams.channel)
		for (unsigned i = 0; i < BACKLOG_STREAMS; i++)
			streams_add_backlog(&session->streams, i, &session->config->target->ram);
}

/* The reader may take its time, unless the run was cut short. */
static void write_the_rest(struct session *session)
{
	enum session_end end = session->result->end;
	uint64_t deadline_ns = clock_now_ns() + NS_PER_S;

	if (end != SESSION_SIGNAL && end != SESSION_TIMEOUT)
		deadline_ns = MAX(deadline_ns, session->config->timeout_ns ?
						       session_timeout_deadline(session) :
						       NEVER);
	session->interrupted = false;
	while (streams_output_fd(&session->streams) >= 0 && clock_now_ns() < deadline_ns &&
	       !session->interrupted)
		loop_serve(session, clock_now_ns() + PROGRESS_INTERVAL_NS);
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
	struct guest_health *health = session->guest->health;
	GPtrArray *notes = session->config->target->notes;

	result->sampled_ns = session->window.open_ns;
	result->phase_ns = session->window.phase_ns;
	g_free(session->window.phase);
	result->console_tail =
		health->sum_up ? health->sum_up(health, &result->faults, notes) : g_strdup("");
	if (result->end == SESSION_POWER_OFF && result->reason)
		g_ptr_array_add(notes, g_strdup(result->reason));
	result->lost_output = describe_lost_output(session);
	if (result->lost_output)
		g_ptr_array_add(notes, g_strdup(result->lost_output));
}

void ending_finish(struct session *session)
{
	struct target *target = session->config->target;
	g_autoptr(GError) error = NULL;
	enum target_end end;

	session->window.finished = true;
	window_set_wanted(&session->window, false);
	ending_check_machine(session);
	end = target->ops->stop(target, &error);
	session->target_ended = true;
	read_the_rest(session);
	if (error)
		ending_set(session, SESSION_FAILED, g_strdup(error->message));
	explain_end(session, end);
	write_the_rest(session);
	sum_up(session);
}
