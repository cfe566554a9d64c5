#include "host/target/attach/holder.h"

#include <errno.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/file.h"
#include "host/embedded.h"

#define RETRY_MS 2
#define TRIES_IN_VMM 500
#define STOP_TIMEOUT_NS (60 * NS_PER_S)
#define LEAVE_TIMEOUT_MS 10000

/* The tracer of a run that was just killed needs a moment. */
#define RIVAL_WAIT_NS (2 * NS_PER_S)

_Static_assert(PROCESS_MAX_VCPUS <= TRACER_MAX_VCPUS, "the tracer has room for every vCPU");

static bool connect_tracer(struct holder *holder, int *theirs, int *shared, GError **error)
{
	static const struct tracer_shared empty;
	void *mapping;
	int ends[2];

	*shared = file_in_memory("holds", (struct bytes){ (const uint8_t *)&empty, sizeof(empty) },
				 error);
	if (*shared < 0)
		return false;
	mapping = mmap(NULL, sizeof(empty), PROT_READ | PROT_WRITE, MAP_SHARED, *shared, 0);
	holder->shared = mapping == MAP_FAILED ? NULL : mapping;
	if (!holder->shared || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return fail(error, "cannot connect to the tracer: %s", g_strerror(errno));
	holder->fd = ends[0];
	*theirs = ends[1];
	return true;
}

static bool spawn_tracer(struct holder *holder, GError **error)
{
	OWNED_FD program = file_in_memory("tracer", embedded_tracer(), error);
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", TRACER_FD_PROCESS + 1);
	struct child *tracer = &holder->tracer;
	OWNED_FD client = -1;
	OWNED_FD shared = -1;

	if (program < 0 || !connect_tracer(holder, &client, &shared, error))
		return false;
	child_init(tracer, path);
	tracer->kind = CHILD_GUARDIAN;
	child_add(tracer, "%d", holder->process->pid);
	/* In the order of enum tracer_fd. */
	child_pass(tracer, client);
	child_pass(tracer, shared);
	child_pass(tracer, holder->process->pidfd);
	child_pass(tracer, program);
	return child_spawn(tracer, NULL, NULL, error);
}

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

static void send_request(const struct holder *holder, struct tracer_request request)
{
	TEMP_FAILURE_RETRY(send(holder->fd, &request, sizeof(request), MSG_NOSIGNAL));
}

void holder_ask(const struct holder *holder, unsigned kind, unsigned vcpu)
{
	send_request(holder, (struct tracer_request){ kind, vcpu, holder->tids[vcpu],
						      holder->process->vcpus[vcpu].their_fd });
}

void holder_add_counter(const struct holder *holder, unsigned vcpu, int fd)
{
	send_request(holder, (struct tracer_request){ TRACER_ADD_COUNTER, vcpu, .fd = fd });
}

bool holder_seize(struct holder *holder, unsigned vcpu)
{
	holder->tids[vcpu] = process_vcpu_thread(holder->process, vcpu);
	if (holder->tids[vcpu])
		holder_ask(holder, TRACER_SEIZE, vcpu);
	return holder->tids[vcpu];
}

struct holder *holder_open(const struct process *process, const char *name, GError **error)
{
	OWNED(holder) holder = g_new0(struct holder, 1);

	holder->process = process;
	holder->fd = -1;
	if (!check_untraced(process, name, error) || !spawn_tracer(holder, error))
		return NULL;
	for (unsigned i = 0; i < process->vcpu_count; i++)
		holder_seize(holder, i);
	return g_steal_pointer(&holder);
}

bool holder_check(const struct holder *holder, const char *name, GError **error)
{
	if (holder->lost)
		return fail(error, "the tracer process has ended, and '%s' runs on\nAttach again.",
			    name);
	return !holder->refusal ||
	       fail(error,
		    "a vCPU of '%s' cannot be traced: %s\nEnd any debugger on it, and see "
		    "whether a security module forbids ptrace.",
		    name, g_strerror(holder->refusal));
}

void holder_leave(const struct holder *holder)
{
	shutdown(holder->fd, SHUT_WR);
}

void holder_free(struct holder *holder)
{
	if (!holder)
		return;
	/* The tracer hangs up in turn, as it ends. */
	holder_leave(holder);
	if (holder->tracer.pid)
		poll(&(struct pollfd){ holder->fd, POLLRDHUP, 0 }, 1, LEAVE_TIMEOUT_MS);
	child_clear(&holder->tracer);
	fd_close(&holder->fd);
	if (holder->shared)
		munmap(holder->shared, sizeof(*holder->shared));
	g_free(holder);
}

bool holder_next(struct holder *holder, struct tracer_news *news)
{
	ssize_t size = recv(holder->fd, news, sizeof(*news), MSG_DONTWAIT);

	if (size != sizeof(*news)) {
		holder->lost |= size >= 0 || errno != EAGAIN;
		return false;
	}
	if (news->kind == TRACER_GONE)
		holder->tids[news->vcpu] = 0;
	if (news->kind == TRACER_GONE && news->error && news->error != ESRCH)
		holder->refusal = news->error;
	return true;
}

/* Returns whether the vCPU is held. */
static bool try_hold(struct holder *holder, unsigned vcpu, struct regs *regs)
{
	uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
	struct tracer_news news;

	holder_ask(holder, TRACER_HOLD, vcpu);
	while (holder->tids[vcpu] && !holder->lost && clock_now_ns() < deadline_ns) {
		poll(&(struct pollfd){ holder->fd, POLLIN, 0 }, 1, 1000);
		if (!holder_next(holder, &news) || news.kind == TRACER_GONE)
			continue;
		*regs = news.regs;
		if (news.vcpu == vcpu && news.kind == TRACER_IN_GUEST &&
		    !holder->shared->let_go[vcpu] &&
		    !process_vcpu_fact(holder->process, vcpu, VCPU_IS_IN_NESTED_GUEST))
			return true;
		holder_ask(holder, TRACER_RELEASE, news.vcpu);
		if (news.vcpu == vcpu)
			break;
	}
	return false;
}

bool holder_hold(struct holder *holder, unsigned vcpu, struct regs *regs)
{
	for (unsigned i = 0; i < TRIES_IN_VMM && holder->tids[vcpu] && !holder->lost; i++) {
		if (process_vcpu_fact(holder->process, vcpu, VCPU_IS_IN_KVM) &&
		    try_hold(holder, vcpu, regs))
			return true;
		poll(NULL, 0, RETRY_MS);
	}
	return false;
}
