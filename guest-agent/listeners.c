/*
 * The perf events that keep tracepoints switched on, one for each tracepoint and CPU. The kernel
 * drops those of a CPU that goes offline, so they are opened again when it comes back.
 */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>

#include "guest-agent/guest.h"

struct listener {
	struct listener *next;
	struct perf_event_attr attr;
	int fds[]; /* by CPU; -1 for one that is offline */
};

static struct listener *listeners;
static int cpu_count;
static sigset_t hotplug_signal;

static bool open_on(struct listener *listener, int cpu)
{
	int fd = (int)syscall(SYS_perf_event_open, &listener->attr, -1, cpu, -1,
			      PERF_FLAG_FD_CLOEXEC);

	if (fd < 0)
		return false;
	/* The old event is closed last, as a tracepoint with no event is switched off. */
	fd_close(&listener->fds[cpu]);
	listener->fds[cpu] = fd;
	return !listener->attr.sample_period ||
	       (fcntl(fd, F_SETOWN, getpid()) == 0 && fcntl(fd, F_SETFL, O_ASYNC) == 0);
}

static bool add(unsigned long id, uint64_t period)
{
	struct listener *listener;

	cpu_count = cpu_count ?: (int)sysconf(_SC_NPROCESSORS_CONF);
	if (!(listener = malloc(sizeof(*listener) + (size_t)cpu_count * sizeof(int))))
		return false;
	listener->next = listeners;
	listener->attr = (struct perf_event_attr){ .type = PERF_TYPE_TRACEPOINT,
						   .size = sizeof(listener->attr),
						   .config = id,
						   .sample_period = period,
						   .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED };
	listeners = listener;
	for (int cpu = 0; cpu < cpu_count; cpu++) {
		listener->fds[cpu] = -1;
		if (!open_on(listener, cpu) && errno != ENODEV)
			return false;
	}
	return true;
}

bool listeners_add(unsigned long id)
{
	return add(id, 0);
}

bool listeners_add_hotplug(unsigned long id)
{
	sigemptyset(&hotplug_signal);
	sigaddset(&hotplug_signal, SIGIO);
	return sigprocmask(SIG_BLOCK, &hotplug_signal, NULL) == 0 && add(id, 1);
}

/* The time of an event stands still once the kernel has dropped it. */
static bool is_alive(int fd)
{
	struct {
		uint64_t count, enabled_ns;
	} first, second;

	return read(fd, &first, sizeof(first)) == sizeof(first) &&
	       read(fd, &second, sizeof(second)) == sizeof(second) &&
	       second.enabled_ns != first.enabled_ns;
}

static void revive(int cpu)
{
	if (!listeners || is_alive(listeners->fds[cpu]))
		return;
	for (struct listener *each = listeners; each && open_on(each, cpu);)
		each = each->next;
}

void listeners_keep(void)
{
	/* So that this comes before the work that the guest has for a new CPU. */
	sched_setscheduler(0, SCHED_FIFO,
			   &(struct sched_param){ sched_get_priority_max(SCHED_FIFO) });
	for (;;)
		if (sigwaitinfo(&hotplug_signal, NULL) > 0)
			for (int cpu = 0; cpu < cpu_count; cpu++)
				revive(cpu);
}
