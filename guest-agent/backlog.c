/*
 * Keeps the backlog of protocol.h. A command that writes and then hangs or crashes the kernel gives
 * init no turn to read its pipes. So a real-time thread, which runs before the write returns,
 * copies from them. It takes nothing out, so that a full pipe still holds the command up.
 */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/clock.h"
#include "guest-agent/guest.h"

/* From Documentation/admin-guide/mm/pagemap.rst. */
#define PAGEMAP_FRAME (((uint64_t)1 << 55) - 1)

#define THREAD_STACK_SIZE ((size_t)128 << 10)

/*
 * A copy costs the guest some 10 us, which in a flood of writes would be most of the profile. So
 * after a burst there is only one in each interval.
 */
#define BURST 128
#define INTERVAL_NS 2000000L

struct stream {
	int fd;
	uint64_t taken; /* from the pipe, in bytes */
	uint64_t kept;
	struct backlog_page *pages; /* NULL if there is no backlog */
};

static struct {
	pthread_mutex_t lock; /* guards the streams; whoever holds it gets a waiter's priority */
	struct stream streams[BACKLOG_STREAMS];
	int epoll_fd, null_fd, copy_fds[2];
} backlog;

static void keep(struct stream *stream, const char *data, size_t size)
{
	for (size_t part; size; size -= part, data += part) {
		struct backlog_page *page = &stream->pages[backlog_page_index(stream->kept)];
		size_t used = stream->kept % sizeof(page->data);

		part = MIN(size, sizeof(page->data) - used);
		memcpy(page->data + used, data, part);
		atomic_signal_fence(memory_order_release);
		page->end = stream->kept += part;
	}
}

ssize_t backlog_read(unsigned index, int fd, char *data, size_t room)
{
	struct stream *stream = &backlog.streams[index];
	ssize_t size;

	pthread_mutex_lock(&backlog.lock);
	size = read(fd, data, room);
	stream->taken += (size_t)MAX(size, 0);
	if (stream->pages && stream->taken > stream->kept)
		keep(stream, data + size - (stream->taken - stream->kept),
		     stream->taken - stream->kept);
	pthread_mutex_unlock(&backlog.lock);
	return size;
}

void backlog_forget(unsigned index)
{
	pthread_mutex_lock(&backlog.lock);
	backlog.streams[index].fd = -1;
	pthread_mutex_unlock(&backlog.lock);
}

static void peek(struct stream *stream)
{
	static char data[BACKLOG_PIPE_SIZE];
	size_t known = stream->kept - stream->taken;
	ssize_t size = tee(stream->fd, backlog.copy_fds[1], sizeof(data), SPLICE_F_NONBLOCK);
	bool skipped;

	if (size <= 0)
		return;
	skipped = !known || splice(backlog.copy_fds[0], NULL, backlog.null_fd, NULL, known,
				   SPLICE_F_NONBLOCK) == (ssize_t)known;
	size = read(backlog.copy_fds[0], data, sizeof(data));
	if (skipped && size > 0)
		keep(stream, data, (size_t)size);
}

/*
 * A token bucket: each copy uses up one interval, and at most BURST are saved up. @used_ns is the
 * time up to which they are used. Sleeps if that is in the future, and returns its new value.
 */
static long pace(long used_ns)
{
	long ns = (long)clock_now_ns();

	used_ns = MAX(used_ns, ns - BURST * INTERVAL_NS) + INTERVAL_NS;
	if (used_ns > ns)
		nanosleep(&(struct timespec){ .tv_nsec = used_ns - ns }, NULL);
	return used_ns;
}

static void *watch(void *unused)
{
	long used_ns = LONG_MIN;

	for (struct epoll_event event;;) {
		if (TEMP_FAILURE_RETRY(epoll_wait(backlog.epoll_fd, &event, 1, -1)) < 0)
			return unused;
		pthread_mutex_lock(&backlog.lock);
		peek(event.data.ptr);
		pthread_mutex_unlock(&backlog.lock);
		used_ns = pace(used_ns);
	}
}

static void start_thread(void)
{
	const struct sched_param highest = { sched_get_priority_max(SCHED_FIFO) };
	pthread_mutexattr_t inheriting;
	pthread_attr_t small;
	pthread_t thread;

	pthread_mutexattr_init(&inheriting);
	pthread_mutexattr_setprotocol(&inheriting, PTHREAD_PRIO_INHERIT);
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, THREAD_STACK_SIZE);
	if (pthread_mutex_init(&backlog.lock, &inheriting) != 0 ||
	    pthread_create(&thread, &small, watch, NULL) != 0)
		return;
	pthread_setname_np(thread, BACKLOG_THREAD);
	pthread_setschedparam(thread, SCHED_FIFO, &highest);
}

static void watch_pipes(void)
{
	backlog.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	backlog.null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
	for (unsigned i = 0; i < BACKLOG_STREAMS; i++)
		if (epoll_ctl(backlog.epoll_fd, EPOLL_CTL_ADD, backlog.streams[i].fd,
			      &(struct epoll_event){ EPOLLIN | EPOLLET,
						     { .ptr = &backlog.streams[i] } }) < 0)
			return;
	if (pipe2(backlog.copy_fds, O_CLOEXEC | O_NONBLOCK) == 0)
		start_thread();
}

/* The pages are shared, since after a fork a write would copy a private page to a new address. */
static struct backlog_page *make_pages(uint64_t gpas[BACKLOG_PAGES])
{
	const size_t entries_size = BACKLOG_PAGES * sizeof(*gpas);
	OWNED_FD pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	struct backlog_page *pages =
		mmap(NULL, BACKLOG_PAGES * sizeof(*pages), PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);

	if (pages == MAP_FAILED)
		return NULL;
	for (unsigned i = 0; i < BACKLOG_PAGES; i++)
		pages[i].magic = BACKLOG_MAGIC;
	if (pread(pagemap, gpas, entries_size,
		  (off_t)((uintptr_t)pages / sizeof(*pages) * sizeof(*gpas))) !=
	    (ssize_t)entries_size)
		return NULL;
	for (unsigned i = 0; i < BACKLOG_PAGES; i++)
		gpas[i] = (gpas[i] & PAGEMAP_FRAME) * sizeof(*pages);
	return pages;
}

void backlog_open(const int fds[BACKLOG_STREAMS], struct backlog_places *places)
{
	bool made = true;

	for (unsigned i = 0; i < BACKLOG_STREAMS; i++) {
		backlog.streams[i] =
			(struct stream){ .fd = fds[i], .pages = make_pages(places->gpas[i]) };
		made &= backlog.streams[i].pages != NULL;
	}
	if (made)
		watch_pipes();
}
