/* Runs the command, and passes its input, output and requests over the one line to the host. */
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <utmp.h>

#include "guest-agent/guest.h"

#define MAX_PIPE_CAPACITY ((size_t)1 << 20)

enum watched {
	WATCH_LINK,
	WATCH_REQUESTS,
	WATCH_STDOUT,
	WATCH_STDERR,
	WATCH_STDIN,
	WATCH_AGENT,
	WATCH_COUNT,
};

struct relay {
	struct pollfd watch[WATCH_COUNT];
	sigset_t waiting_mask;
	bool terminal;
	unsigned replies_due;
	unsigned outputs_due;
	struct message input;
	size_t input_done;
	struct message scratch;
	struct message answer;
	struct backlog_places backlog;
};

static void unwatch(struct relay *relay, enum watched which)
{
	if (which == WATCH_STDOUT || which == WATCH_STDERR)
		backlog_forget(which - WATCH_STDOUT);
	fd_close(&relay->watch[which].fd);
}

static void handle_message(struct relay *relay, const struct message *message);

/* The answer may have been handled by the time that this returns. */
static void send_message(struct relay *relay, enum message_type type, const void *data, size_t size)
{
	if (link_call(type, data, size, &relay->answer))
		handle_message(relay, &relay->answer);
	else if (!link_send(relay->watch[WATCH_LINK].fd, type, data, size))
		exit(1);
}

static void feed_input(struct relay *relay)
{
	struct pollfd *input = &relay->watch[WATCH_STDIN];
	ssize_t size = write(input->fd, relay->input.payload + relay->input_done,
			     relay->input.header.size - relay->input_done);

	if (size < 0 && errno == EAGAIN)
		return;
	if (size <= 0) {
		unwatch(relay, WATCH_STDIN);
		return;
	}
	relay->input_done += (size_t)size;
	if (relay->input_done == relay->input.header.size) {
		input->events = 0;
		send_message(relay, MESSAGE_WANT_STDIN, NULL, 0);
	}
}

static void accept_input(struct relay *relay, const struct message *message)
{
	relay->input = *message;
	relay->input_done = 0;
	/* A terminal has no end to close: its end of input is a key. */
	if (!message->header.size && relay->terminal) {
		fd_write_all(relay->watch[WATCH_STDIN].fd, "\004", 1);
		unwatch(relay, WATCH_STDIN);
	}
	relay->watch[WATCH_STDIN].events = POLLOUT;
}

/* The reply to a process that was killed meanwhile is dropped: here, or as the FIFO is closed. */
static void pass_reply(struct relay *relay, const struct message *reply)
{
	OWNED_FD fd = -1;

	if (relay->replies_due && --relay->replies_due)
		return;
	fd = open(LINK_REPLIES, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd >= 0)
		link_send(fd, reply->header.type, reply->payload, reply->header.size);
}

static void handle_message(struct relay *relay, const struct message *message)
{
	struct winsize size = { 0 };

	switch (message->header.type) {
	case MESSAGE_TAKEN:
		break;
	case MESSAGE_STDIN:
		accept_input(relay, message);
		break;
	case MESSAGE_WINDOW_SIZE:
		memcpy(&size, message->payload, 2 * sizeof(uint16_t));
		ioctl(relay->watch[WATCH_STDOUT].fd, TIOCSWINSZ, &size);
		break;
	case MESSAGE_OUTPUT_DONE:
		relay->outputs_due--;
		if (message->payload[0])
			unwatch(relay, message->payload[0] == MESSAGE_STDOUT ? WATCH_STDOUT :
									       WATCH_STDERR);
		break;
	default:
		pass_reply(relay, message);
	}
}

static void handle_host(struct relay *relay)
{
	if (!link_receive(relay->watch[WATCH_LINK].fd, &relay->scratch))
		exit(1);
	handle_message(relay, &relay->scratch);
}

static size_t forward_output(struct relay *relay, enum watched which)
{
	ssize_t size = backlog_read(which - WATCH_STDOUT, relay->watch[which].fd,
				    relay->scratch.payload, MESSAGE_MAX_PAYLOAD);

	if (size <= 0) {
		if (size == 0 || errno != EAGAIN)
			unwatch(relay, which);
		return 0;
	}
	relay->outputs_due++;
	send_message(relay, which == WATCH_STDOUT ? MESSAGE_STDOUT : MESSAGE_STDERR,
		     relay->scratch.payload, (size_t)size);
	while (relay->outputs_due == MESSAGE_OUTPUT_WINDOW)
		handle_host(relay);
	return (size_t)size;
}

static void handle_request(struct relay *relay)
{
	struct message *request = &relay->scratch;

	if (!link_receive(relay->watch[WATCH_REQUESTS].fd, request))
		return;
	relay->replies_due++;
	send_message(relay, request->header.type, request->payload, request->header.size);
}

/* Waits for one round of events, or for a child to end. */
static void relay_once(struct relay *relay)
{
	const struct pollfd *watch = relay->watch;

	if (ppoll(relay->watch, WATCH_COUNT, NULL, &relay->waiting_mask) < 0)
		return;
	/* First, as forwarding output may read from the line too. */
	if (watch[WATCH_LINK].revents)
		handle_host(relay);
	if (watch[WATCH_STDOUT].revents)
		forward_output(relay, WATCH_STDOUT);
	if (watch[WATCH_STDERR].revents)
		forward_output(relay, WATCH_STDERR);
	if (watch[WATCH_STDIN].revents)
		feed_input(relay);
	if (watch[WATCH_AGENT].revents)
		unwatch(relay, WATCH_AGENT);
	if (watch[WATCH_REQUESTS].revents)
		handle_request(relay);
}

static void start_agent(struct relay *relay)
{
	int ready[2];

	if (pipe2(ready, O_CLOEXEC) < 0)
		return;
	if (fork() == 0)
		_exit(agent_main(ready[1]));
	close(ready[1]);
	relay->watch[WATCH_AGENT] = (struct pollfd){ .fd = ready[0], .events = POLLIN };
	while (relay->watch[WATCH_AGENT].fd >= 0)
		relay_once(relay);
}

/* Fills @child with the command's ends of its three standard streams. */
static bool open_streams(struct relay *relay, int child[3])
{
	const enum watched ours[] = { WATCH_STDIN, WATCH_STDOUT, WATCH_STDERR };
	int ends[2];

	if (relay->terminal) {
		if (openpty(&ends[0], &child[0], NULL, NULL, NULL) < 0)
			return false;
		fcntl(ends[0], F_SETFD, FD_CLOEXEC);
		fcntl(ends[0], F_SETFL, O_NONBLOCK);
		relay->watch[WATCH_STDOUT].fd = ends[0];
		relay->watch[WATCH_STDIN].fd = fcntl(ends[0], F_DUPFD_CLOEXEC, 0);
		return true;
	}
	for (int fd = 0; fd < 3; fd++) {
		if (pipe2(ends, O_CLOEXEC) < 0)
			return false;
		child[fd] = ends[fd != STDIN_FILENO];
		relay->watch[ours[fd]].fd = ends[fd == STDIN_FILENO];
		fcntl(relay->watch[ours[fd]].fd, F_SETFL, O_NONBLOCK);
	}
	return true;
}

static _Noreturn void exec_command(const struct relay *relay, const struct job *job,
				   const int streams[3], int errno_fd)
{
	static struct message reply;
	char **arguments = job_list(job, JOB_ARGUMENT);

	signal(SIGPIPE, SIG_DFL);
	sigprocmask(SIG_SETMASK, &relay->waiting_mask, NULL);
	if (relay->terminal) {
		login_tty(streams[0]);
	} else {
		setsid();
		for (int fd = 0; fd < 3; fd++)
			dup2(streams[fd], fd);
	}
	environ = job_list(job, JOB_ENVIRONMENT);
	/*
	 * The child asks for the start. If init did so before the fork, the profile would depend on
	 * which of the two ran first.
	 */
	settle(job);
	if (link_request(MESSAGE_START, &relay->backlog, sizeof(relay->backlog), &reply))
		execvp(arguments[0], arguments);
	fd_write_all(errno_fd, &errno, sizeof(errno));
	_exit(errno == ENOENT ? 127 : 126);
}

/* Reaps orphans too. */
static int wait_for(struct relay *relay, pid_t command)
{
	for (;;) {
		int status;
		pid_t ended = waitpid(-1, &status, WNOHANG);

		if (ended == command)
			return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
		if (ended <= 0)
			relay_once(relay);
	}
}

/* Takes what the command left in its pipes, but does not wait on what it left running. */
static void drain(struct relay *relay, enum watched which)
{
	size_t total = 0, part = 1;

	while (part && total < MAX_PIPE_CAPACITY && relay->watch[which].fd >= 0)
		total += part = forward_output(relay, which);
}

static void on_child(int signal)
{
	(void)signal;
}

static bool relay_open(struct relay *relay, int link)
{
	sigset_t children;

	for (int i = 0; i < WATCH_COUNT; i++)
		relay->watch[i] =
			(struct pollfd){ .fd = -1, .events = i == WATCH_STDIN ? 0 : POLLIN };
	relay->watch[WATCH_LINK].fd = link;
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	sigprocmask(SIG_BLOCK, &children, &relay->waiting_mask);
	signal(SIGCHLD, on_child);
	umask(0);
	if (mkfifo(LINK_REQUESTS, 0666) < 0 || mkfifo(LINK_REPLIES, 0666) < 0)
		return false;
	umask(022);
	relay->watch[WATCH_REQUESTS].fd = open(LINK_REQUESTS, O_RDWR | O_CLOEXEC);
	return relay->watch[WATCH_REQUESTS].fd >= 0;
}

const char *command_run(const struct job *job, int link)
{
	static struct relay relay;
	struct message_exit result = { 0 };
	int streams[3] = { -1, -1, -1 }, exec_errno[2];
	pid_t command;

	relay.terminal = job_next(job, JOB_TERMINAL, NULL);
	if (!relay_open(&relay, link))
		return "cannot make FIFOs in " GUEST_DIRECTORY;
	if (job_next(job, JOB_AGENT, NULL))
		start_agent(&relay);
	if (!open_streams(&relay, streams) || pipe2(exec_errno, O_CLOEXEC | O_NONBLOCK) < 0)
		return relay.terminal ? "a terminal needs CONFIG_UNIX98_PTYS" :
					"cannot make pipes for the command";
	backlog_open((int[]){ relay.watch[WATCH_STDOUT].fd, relay.watch[WATCH_STDERR].fd },
		     &relay.backlog);
	send_message(&relay, MESSAGE_WANT_STDIN, NULL, 0);
	command = fork();
	if (command == 0)
		exec_command(&relay, job, streams, exec_errno[1]);
	if (command < 0)
		return "cannot fork: the guest is out of memory";
	for (int fd = 0; fd < 3; fd++)
		fd_close(&streams[fd]);

	result.code = wait_for(&relay, command);
	send_message(&relay, MESSAGE_STOP, NULL, 0);
	if (read(exec_errno[0], &result.exec_errno, sizeof(result.exec_errno)) < 0)
		result.exec_errno = 0;
	drain(&relay, WATCH_STDOUT);
	drain(&relay, WATCH_STDERR);
	/* The host switches the machine off once it hears this. */
	sync();
	send_message(&relay, MESSAGE_EXIT, &result, sizeof(result));
	return NULL;
}
