#include "host/helpers/tracer/tracer.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/run_regs.h"

#define SIGNAL_BIT (1ULL << (TRACER_SIGNAL - 1))
#define CHECK_INTERVAL_MS 20
#define ABSENCE_NS NS_PER_S
#define LEAVING_NS (5 * NS_PER_S)

/* The kernel's own codes for a call that is to go on, which only a tracer sees. */
#define RESTART_SAME_CALL (-514ULL)
#define RESTART_BY_RESTART_SYSCALL (-516ULL)

struct thread {
	pid_t tid; /* 0 if there is none */
	struct kvm_run *run;
	uint64_t added_regs; /* to kvm_valid_regs */
	bool unblocked_signal;
	uint64_t mask; /* of signals, as we left it */
	unsigned counter_count;
	int counter_fds[TRACER_MAX_COUNTERS]; /* the client's numbers */
	uint64_t owed_ns;   /* not 0 while the client has not answered its last stop: since when */
	uint64_t asked_ns;  /* not 0 while a stop is wanted */
	uint64_t paused_ns; /* not 0 while it is kept stopped: since when */
};

struct tracer {
	pid_t pid;
	struct tracer_shared *shared;
	uint64_t leave_ns; /* not 0 once the client has gone */
	uint64_t retry_ns; /* when to stop the threads that then lack their own mask */
	unsigned count;
	struct thread threads[TRACER_MAX_VCPUS];
};

static bool tell(const struct tracer_news *news)
{
	return send(TRACER_FD_CLIENT, news, sizeof(*news), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

static void forget(struct thread *thread)
{
	if (thread->run) {
		thread->run->kvm_valid_regs &= ~thread->added_regs;
		munmap(thread->run, sizeof(*thread->run));
	}
	*thread = (struct thread){ 0 };
}

/* Returns an errno, or 0. */
static int seize(const struct tracer *tracer, struct thread *thread,
		 const struct tracer_request *request)
{
	int fd = (int)syscall(SYS_pidfd_getfd, TRACER_FD_PROCESS, request->fd, 0);
	struct kvm_run *run;
	int error;

	if (fd < 0)
		return errno;
	run = mmap(NULL, sizeof(*run), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	error = errno;
	close(fd);
	if (run == MAP_FAILED)
		return error;
	*thread = (struct thread){ .tid = request->tid, .run = run };
	/* Signal 0 only says whether the thread is of that process. */
	if ((tgkill(tracer->pid, thread->tid, 0) == 0 || errno == EPERM) &&
	    ptrace(PTRACE_SEIZE, thread->tid, 0, 0) == 0)
		return 0;
	error = errno;
	forget(thread);
	return error;
}

static void resume(const struct thread *thread, int signal)
{
	ptrace(PTRACE_CONT, thread->tid, 0, (long)signal);
}

static void release(struct tracer *tracer, struct thread *thread)
{
	struct pauses *pauses = &tracer->shared->pauses;
	uint64_t length_ns;

	if (!thread->paused_ns)
		return;
	length_ns = clock_now_ns() - thread->paused_ns;
	resume(thread, 0);
	thread->paused_ns = 0;
	pauses->count++;
	pauses->total_ns += length_ns;
	pauses->longest_ns = MAX(pauses->longest_ns, length_ns);
}

static void obey(struct tracer *tracer, const struct tracer_request *request)
{
	struct thread *thread = &tracer->threads[request->vcpu];
	int error;

	switch (request->kind) {
	case TRACER_SEIZE:
		tracer->count = MAX(tracer->count, request->vcpu + 1);
		if (!thread->tid && (error = seize(tracer, thread, request)))
			tell(&(struct tracer_news){ TRACER_GONE, request->vcpu, .error = error });
		break;
	case TRACER_ADD_COUNTER:
		if (thread->counter_count < TRACER_MAX_COUNTERS)
			thread->counter_fds[thread->counter_count++] = request->fd;
		break;
	case TRACER_STOP:
		if (!thread->tid || thread->owed_ns)
			break;
		thread->asked_ns = clock_now_ns();
		ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0);
		break;
	case TRACER_RESUME:
		release(tracer, thread);
		thread->owed_ns = 0;
	}
}

/* QEMU blocks nearly all signals in these threads. */
static void unblock_signal(struct thread *thread)
{
	uint64_t mask;

	if (thread->unblocked_signal ||
	    ptrace(PTRACE_GETSIGMASK, thread->tid, sizeof(mask), &mask) < 0 || !(mask & SIGNAL_BIT))
		return;
	thread->mask = mask & ~SIGNAL_BIT;
	ptrace(PTRACE_SETSIGMASK, thread->tid, sizeof(thread->mask), &thread->mask);
	thread->unblocked_signal = true;
}

/*
 * A thread of a paused guest stays in the VMM, so this cannot wait for a stop in the guest. But
 * one that has another mask there, as in a handler, is about to put ours back.
 */
static void block_signal(struct thread *thread, bool in_guest)
{
	uint64_t mask;

	if (!thread->unblocked_signal ||
	    ptrace(PTRACE_GETSIGMASK, thread->tid, sizeof(mask), &mask) < 0 ||
	    (!in_guest && mask != thread->mask))
		return;
	mask |= SIGNAL_BIT;
	ptrace(PTRACE_SETSIGMASK, thread->tid, sizeof(mask), &mask);
	thread->unblocked_signal = false;
}

/*
 * Whether we took it out of the guest. The client stops no thread that is in the VMM, but one may
 * just have got there and begun a sleep. That is begun again, since a VMM's seccomp filter may not
 * allow restart_syscall.
 */
static bool has_left_guest(const struct thread *thread)
{
	struct user_regs_struct regs;

	if (ptrace(PTRACE_GETREGS, thread->tid, 0, &regs) < 0 || (int64_t)regs.orig_rax < 0)
		return false;
	if (regs.rax == RESTART_BY_RESTART_SYSCALL)
		ptrace(PTRACE_POKEUSER, thread->tid, offsetof(struct user, regs.rax),
		       RESTART_SAME_CALL);
	return regs.orig_rax == SYS_ioctl && (uint32_t)regs.rsi == KVM_RUN &&
	       (int64_t)regs.rax == -EINTR;
}

/* KVM stores them only as KVM_RUN returns, so the stop at which they are asked for has none. */
static bool has_regs(struct thread *thread)
{
	uint64_t missing = RUN_REGS_WANTED & ~thread->run->kvm_valid_regs;

	thread->added_regs |= missing;
	if (missing)
		thread->run->kvm_valid_regs |= missing;
	return !missing;
}

/* Returns whether the client got the news. */
static bool report(struct tracer *tracer, struct thread *thread, bool in_guest)
{
	struct tracer_news news = { in_guest ? TRACER_IN_GUEST : TRACER_IN_VMM,
				    (unsigned)(thread - tracer->threads),
				    .stopped_ns = clock_now_ns() };

	thread->asked_ns = 0;
	if (thread->owed_ns || tracer->leave_ns)
		return false;
	if (in_guest)
		news.regs = run_regs_read(thread->run);
	tracer->shared->let_go[news.vcpu] = false;
	thread->owed_ns = tell(&news) ? news.stopped_ns : 0;
	return thread->owed_ns;
}

static void on_own_stop(struct tracer *tracer, struct thread *thread)
{
	uint64_t since_ns = thread->asked_ns ?: clock_now_ns();
	bool in_guest = has_left_guest(thread);
	siginfo_t taken;

	waitid(P_PID, (id_t)thread->tid, &taken, WSTOPPED | WNOHANG | __WALL);
	if (tracer->leave_ns)
		block_signal(thread, in_guest);
	else if (in_guest && thread->counter_count)
		unblock_signal(thread);
	if (in_guest && !tracer->leave_ns && !has_regs(thread)) {
		/* The next return of KVM_RUN has them. */
		resume(thread, 0);
		thread->asked_ns = 0;
		report(tracer, thread, false);
	} else if (report(tracer, thread, in_guest) && in_guest) {
		thread->paused_ns = since_ns;
	} else {
		resume(thread, 0);
	}
}

static void on_stop(struct tracer *tracer, struct thread *thread, int status)
{
	bool is_event = status >> 8 == PTRACE_EVENT_STOP;
	int signal = status & 0xff;

	if (is_event ? signal == SIGTRAP : signal == TRACER_SIGNAL && thread->counter_count)
		return on_own_stop(tracer, thread);
	/* The VMM is being stopped, or has a signal of its own. Either undoes our interrupt. */
	if (tracer->leave_ns)
		block_signal(thread, false);
	if (is_event)
		ptrace(PTRACE_LISTEN, thread->tid, 0, 0);
	else
		resume(thread, signal);
	if (thread->asked_ns)
		report(tracer, thread, false);
}

/* With WNOWAIT a signal stays the thread's, which so gets it even if we are killed meanwhile. */
static void serve_threads(struct tracer *tracer)
{
	for (;;) {
		struct thread *thread = tracer->threads;
		siginfo_t event = { 0 };

		if (waitid(P_ALL, 0, &event, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) < 0 ||
		    !event.si_pid)
			return;
		while (thread < tracer->threads + tracer->count && thread->tid != event.si_pid)
			thread++;
		/* After an exec a thread has another number. Our end lets it go. */
		if (thread == tracer->threads + tracer->count)
			_exit(EXIT_FAILURE);
		if (event.si_code == CLD_TRAPPED) {
			on_stop(tracer, thread, event.si_status);
		} else {
			waitpid(thread->tid, NULL, WNOHANG | __WALL);
			forget(thread);
			tell(&(struct tracer_news){ TRACER_GONE,
						    .vcpu = (unsigned)(thread - tracer->threads) });
		}
	}
}

static void end_long_stops(struct tracer *tracer)
{
	uint64_t now_ns = clock_now_ns();

	for (unsigned i = 0; i < tracer->count; i++) {
		struct thread *thread = &tracer->threads[i];

		if (!thread->paused_ns ||
		    (!tracer->leave_ns && now_ns - thread->paused_ns < TRACER_LONGEST_STOP_NS))
			continue;
		tracer->shared->let_go[i] = true;
		release(tracer, thread);
	}
}

/* Left to itself, perf may shorten a period until the guest stands still. */
static void switch_counters_off(const struct thread *thread)
{
	int client = (int)syscall(SYS_pidfd_open, getppid(), 0);

	for (unsigned i = 0; i < thread->counter_count; i++) {
		int fd = (int)syscall(SYS_pidfd_getfd, client, thread->counter_fds[i], 0);

		ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
		close(fd);
	}
	close(client);
}

static void notice_absence(struct tracer *tracer)
{
	uint64_t now_ns = clock_now_ns();

	for (unsigned i = 0; i < tracer->count && !tracer->leave_ns; i++) {
		const struct thread *thread = &tracer->threads[i];

		if (!thread->owed_ns || now_ns - thread->owed_ns < ABSENCE_NS ||
		    tracer->shared->counters_off[i])
			continue;
		switch_counters_off(thread);
		tracer->shared->counters_off[i] = true;
	}
}

/* Not in the last second: a stop that we leave unserved may end in restart_syscall. */
static void interrupt_unblocked(struct tracer *tracer)
{
	uint64_t now_ns = clock_now_ns();

	if (now_ns < tracer->retry_ns || now_ns + NS_PER_S > tracer->leave_ns)
		return;
	tracer->retry_ns = now_ns + CHECK_INTERVAL_MS * NS_PER_MS;
	for (unsigned i = 0; i < tracer->count; i++)
		if (tracer->threads[i].unblocked_signal)
			ptrace(PTRACE_INTERRUPT, tracer->threads[i].tid, 0, 0);
}

static void serve_client(struct tracer *tracer)
{
	struct tracer_request request;
	ssize_t size = recv(TRACER_FD_CLIENT, &request, sizeof(request), MSG_DONTWAIT);

	if (size == sizeof(request) && request.vcpu < TRACER_MAX_VCPUS)
		return obey(tracer, &request);
	if (size < 0 && errno == EAGAIN)
		return;
	tracer->leave_ns = clock_now_ns() + LEAVING_NS;
}

static bool may_leave(const struct tracer *tracer)
{
	for (unsigned i = 0; tracer->leave_ns && i < tracer->count; i++)
		if (tracer->threads[i].unblocked_signal)
			return clock_now_ns() > tracer->leave_ns;
	return tracer->leave_ns;
}

static void serve(struct tracer *tracer, int signal_fd)
{
	while (!may_leave(tracer)) {
		struct pollfd waits[] = { { signal_fd, POLLIN, 0 },
					  { tracer->leave_ns ? -1 : TRACER_FD_CLIENT, POLLIN, 0 } };
		struct signalfd_siginfo signal;

		poll(waits, 2, CHECK_INTERVAL_MS);
		if (waits[1].revents)
			serve_client(tracer);
		if (waits[0].revents && read(signal_fd, &signal, sizeof(signal)) > 0)
			serve_threads(tracer);
		end_long_stops(tracer);
		notice_absence(tracer);
		interrupt_unblocked(tracer);
	}
}

int main(int argc, char **argv)
{
	static struct tracer tracer;
	sigset_t signals;
	int signal_fd;

	prctl(PR_SET_NAME, "vm-tracer");
	/* Whatever is aimed at tprof-vm must leave us to let go of the guest. */
	sigfillset(&signals);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	(void)signal(SIGCHLD, SIG_DFL);
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	signal_fd = signalfd(-1, &signals, SFD_NONBLOCK);
	tracer.shared = mmap(NULL, sizeof(*tracer.shared), PROT_READ | PROT_WRITE, MAP_SHARED,
			     TRACER_FD_SHARED, 0);
	if (argc != 2 || signal_fd < 0 || tracer.shared == MAP_FAILED)
		return 2;
	tracer.pid = (pid_t)strtol(argv[1], NULL, 10);
	/* A vCPU waits for as long as we wait for a CPU. */
	setpriority(PRIO_PROCESS, 0, PRIO_MIN);
	serve(&tracer, signal_fd);
	for (unsigned i = 0; i < tracer.count; i++)
		forget(&tracer.threads[i]);
	return 0;
}
