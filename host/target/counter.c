#include "host/target/counter.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "x86/error.h"
#include "x86/owned.h"

/* A page of header, and room for 340 overflows; the ring is emptied often. */
#define RING_BYTES (3 * (size_t)4096)

int counter_open_in_group(const struct perf_event_attr *attr, pid_t tid, int leader_fd)
{
	struct perf_event_attr copy = *attr; /* the kernel may write the size back */

	return (int)syscall(SYS_perf_event_open, &copy, tid, -1, leader_fd, PERF_FLAG_FD_CLOEXEC);
}

int counter_open_fd(const struct perf_event_attr *attr, pid_t tid)
{
	return counter_open_in_group(attr, tid, -1);
}

bool counter_open(struct counter *counter, const struct perf_event_attr *attr, pid_t tid,
		  int signal, GError **error)
{
	struct f_owner_ex owner = { F_OWNER_TID, tid };
	OWNED_FD fd = counter_open_fd(attr, tid);
	void *ring;

	if (fd < 0 ||
	    (signal && (fcntl(fd, F_SETOWN_EX, &owner) < 0 || fcntl(fd, F_SETSIG, signal) < 0 ||
			fcntl(fd, F_SETFL, O_ASYNC) < 0)))
		return fail(error,
			    "cannot open a perf event for a vCPU: %s\n"
			    "Give fewer events or --cpus, or raise 'ulimit -n'.",
			    g_strerror(errno));
	ring = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (ring == MAP_FAILED)
		return fail(
			error,
			"cannot map a perf ring: %s\nRaise the sysctl kernel.perf_event_mlock_kb.",
			g_strerror(errno));
	counter->fd = fd_steal(&fd);
	counter->ring = ring;
	return true;
}

void counter_close(struct counter *counter)
{
	munmap(counter->ring, RING_BYTES);
	fd_close(&counter->fd);
}

void counter_enable(const struct counter *counter, bool enable)
{
	ioctl(counter->fd, enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

struct counter_reading counter_read(int fd)
{
	struct counter_reading reading;

	if (read(fd, &reading, sizeof(reading)) != sizeof(reading))
		return (struct counter_reading){ 0 };
	return reading;
}

void counter_reading_join(struct counter_reading *whole, struct counter_reading copy)
{
	whole->value += copy.value;
	whole->enabled_ns = MAX(whole->enabled_ns, copy.enabled_ns);
	whole->running_ns += copy.running_ns;
}

/* Records are made of whole words, so a word never wraps around the ring. */
static uint64_t ring_word(const struct perf_event_mmap_page *ring, uint64_t position)
{
	struct bytes data = { (const uint8_t *)ring + ring->data_offset, ring->data_size };

	return bytes_uint(data, position % data.size, sizeof(uint64_t));
}

static bool decode(const struct perf_event_header *header, const uint64_t body[2],
		   struct counter_record *record)
{
	unsigned mode = header->misc & PERF_RECORD_MISC_CPUMODE_MASK;
	bool guest = mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;

	switch (header->type) {
	case PERF_RECORD_SAMPLE:
		*record = (struct counter_record){ guest ? COUNTER_GUEST_OVERFLOW :
							   COUNTER_HOST_OVERFLOW,
						   body[0], body[1] };
		return true;
	case PERF_RECORD_LOST:
		*record = (struct counter_record){ .kind = COUNTER_LOST, .count = body[1] };
		return true;
	case PERF_RECORD_THROTTLE:
		*record = (struct counter_record){ .kind = COUNTER_THROTTLED, .count = 1 };
		return true;
	default:
		return false;
	}
}

bool counter_next(struct counter *counter, struct counter_record *record)
{
	struct perf_event_mmap_page *ring = counter->ring;
	uint64_t head = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);

	for (uint64_t tail = ring->data_tail; tail < head;) {
		const uint64_t words[] = { ring_word(ring, tail), ring_word(ring, tail + 8),
					   ring_word(ring, tail + 16) };
		struct perf_event_header header;

		memcpy(&header, words, sizeof(header));
		tail += MAX(header.size, sizeof(header));
		__atomic_store_n(&ring->data_tail, tail, __ATOMIC_RELEASE);
		if (decode(&header, words + 1, record))
			return true;
	}
	return false;
}
