#include "host/attach/tracer_client.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/error.h"
#include "host/embedded.h"

#define RETRY_MS 2
#define TRIES_IN_VMM 500
#define STOP_TIMEOUT_NS (60 * NS_PER_S)
#define LEAVE_TIMEOUT_MS 10000

/* The tracer of a run that was just killed needs a moment. */
#define RIVAL_WAIT_NS (2 * NS_PER_S)

_Static_assert(PROCESS_MAX_VCPUS <= TRACER_MAX_VCPUS, "the tracer has room for every vCPU");

static bool check_untraced(const struct process *process, const char *name, GError **error)
{
	uint64_t deadline_ns = clock_now_ns() + RIVAL_WAIT_NS;

	for (unsigned i = 0; i < process->vcpu_count; i++) {
		pid_t tid = process_vcpu_thread(process, i), rival;

		while (tid && (rival = (pid_t)process_status(tid, "TracerPid", 10))) {
			if (clock_now_ns() > deadline_ns)
				return fail(error,
					    "'%s' is already traced, by process %d\nEnd that "
					    "debugger, strace or tprof-vm first.",
					    name, rival);
			g_usleep(20000);
		}
	}
	return true;
}

static void send_request(const struct tracer_client *client, struct tracer_request request)
{
	TEMP_FAILURE_RETRY(send(client->fd, &request, sizeof(request), MSG_NOSIGNAL));
}

void tracer_client_ask(const struct tracer_client *client, unsigned kind, unsigned vcpu)
{
	send_request(client, (struct tracer_request){ kind, vcpu, client->tids[vcpu],
						      client->process->vcpus[vcpu].their_fd });
}

void tracer_client_add_counter(const struct tracer_client *client, unsigned vcpu, int fd)
{
	send_request(client, (struct tracer_request){ TRACER_ADD_COUNTER, vcpu, .fd = fd });
}

bool tracer_client_seize(struct tracer_client *client, unsigned vcpu)
{
	client->tids[vcpu] = process_vcpu_thread(client->process, vcpu);
	if (client->tids[vcpu])
		tracer_client_ask(client, TRACER_SEIZE, vcpu);
	return client->tids[vcpu];
}

struct tracer_client *tracer_client_open(const struct process *process, const char *name,
					 GError **error)
{
	OWNED(tracer_client) client = NULL;

	if (!check_untraced(process, name, error))
		return NULL;
	client = g_new0(struct tracer_client, 1);
	client->process = process;
	child_init_helper(&client->tracer, CHILD_GUARDIAN, "tracer", embedded_tracer());
	child_add(&client->tracer, "%d", process->pid);
	/* In the order of enum tracer_fd. */
	client->fd = child_pass_socket(&client->tracer, SOCK_SEQPACKET);
	client->shared = child_pass_memory(&client->tracer, "stops", sizeof(*client->shared));
	child_pass(&client->tracer, process->pidfd);
	if (!child_spawn(&client->tracer, NULL, NULL, error))
		return NULL;
	for (unsigned i = 0; i < process->vcpu_count; i++)
		tracer_client_seize(client, i);
	return g_steal_pointer(&client);
}

bool tracer_client_check(const struct tracer_client *client, const char *name, GError **error)
{
	if (client->lost)
		return fail(error, "the tracer process has ended, and '%s' runs on\nAttach again.",
			    name);
	return !client->refusal ||
	       fail(error,
		    "a vCPU of '%s' cannot be traced: %s\nEnd any debugger on it, and see "
		    "whether a security module forbids ptrace.",
		    name, g_strerror(client->refusal));
}

void tracer_client_leave(const struct tracer_client *client)
{
	shutdown(client->fd, SHUT_WR);
}

void tracer_client_free(struct tracer_client *client)
{
	if (!client)
		return;
	/* The tracer hangs up in turn, as it ends. */
	tracer_client_leave(client);
	if (client->tracer.pid)
		poll(&(struct pollfd){ client->fd, POLLRDHUP, 0 }, 1, LEAVE_TIMEOUT_MS);
	child_clear(&client->tracer);
	fd_close(&client->fd);
	if (client->shared)
		munmap(client->shared, sizeof(*client->shared));
	g_free(client);
}

bool tracer_client_next(struct tracer_client *client, struct tracer_news *news)
{
	ssize_t size = recv(client->fd, news, sizeof(*news), MSG_DONTWAIT);

	if (size != sizeof(*news)) {
		client->lost |= size >= 0 || errno != EAGAIN;
		return false;
	}
	if (news->kind == TRACER_GONE)
		client->tids[news->vcpu] = 0;
	if (news->kind == TRACER_GONE && news->error && news->error != ESRCH)
		client->refusal = news->error;
	return true;
}

/* Returns whether the vCPU is stopped. */
static bool try_stop(struct tracer_client *client, unsigned vcpu, struct regs *regs)
{
	uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
	struct tracer_news news;

	tracer_client_ask(client, TRACER_STOP, vcpu);
	while (client->tids[vcpu] && !client->lost && clock_now_ns() < deadline_ns) {
		poll(&(struct pollfd){ client->fd, POLLIN, 0 }, 1, 1000);
		if (!tracer_client_next(client, &news) || news.kind == TRACER_GONE)
			continue;
		*regs = news.regs;
		if (news.vcpu == vcpu && news.kind == TRACER_IN_GUEST &&
		    !client->shared->let_go[vcpu] &&
		    !process_vcpu_fact(client->process, vcpu, VCPU_IS_IN_NESTED_GUEST))
			return true;
		tracer_client_ask(client, TRACER_RESUME, news.vcpu);
		if (news.vcpu == vcpu)
			break;
	}
	return false;
}

bool tracer_client_stop_vcpu(struct tracer_client *client, unsigned vcpu, struct regs *regs)
{
	for (unsigned i = 0; i < TRIES_IN_VMM && client->tids[vcpu] && !client->lost; i++) {
		if (process_vcpu_fact(client->process, vcpu, VCPU_IS_IN_KVM) &&
		    try_stop(client, vcpu, regs))
			return true;
		poll(NULL, 0, RETRY_MS);
	}
	return false;
}
