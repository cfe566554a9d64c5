#include "host/event/counter.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/error.h"
#include "base/text.h"

/* A page of header, and room for 340 overflows; the ring is emptied often. */
#define RING_BYTES (5 * (size_t)4096)

int counter_open(const struct perf_event_attr *attr, pid_t tid, int leader_fd)
{
	struct perf_event_attr copy = *attr; /* the kernel may write the size back */

	return (int)syscall(SYS_perf_event_open, &copy, tid, -1, leader_fd, PERF_FLAG_FD_CLOEXEC);
}

static bool open_with_ring(struct counter *counter, const struct perf_event_attr *attr, pid_t tid,
			   int signal, GError **error)
{
	struct f_owner_ex owner = { F_OWNER_TID, tid };
	OWNED_FD fd = counter_open(attr, tid, -1);
	g_autofree char *unsupported = NULL;
	void *ring;

	if (fd < 0 ||
	    (signal && (fcntl(fd, F_SETOWN_EX, &owner) < 0 || fcntl(fd, F_SETSIG, signal) < 0 ||
			fcntl(fd, F_SETFL, O_ASYNC) < 0)))
		unsupported = event_explain_errno(errno, attr);
	if (unsupported)
		return fail(error, "cannot open a perf event for a vCPU: %s", unsupported);
	ring = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (ring == MAP_FAILED)
		return fail(
			error,
			"cannot map a perf ring: %s\nRaise the sysctl kernel.perf_event_mlock_kb.",
			g_strerror(errno));
	counter->fd = fd_steal(&fd);
	counter->ring = ring;
	counter->is_pinned = attr->pinned;
	counter->guest_only = attr->exclude_host;
	counter->has_readings = attr->sample_type & PERF_SAMPLE_READ;
	counter->has_host_stacks = attr->sample_type & PERF_SAMPLE_CALLCHAIN;
	return true;
}

void counter_want_host_stacks(struct event_plan *plan)
{
	for (unsigned event = 0; event < plan->count; event++) {
		for (unsigned i = 0; i < plan->events[event].attr_count; i++) {
			struct perf_event_attr *attr = &plan->events[event].attrs[i];

			attr->exclude_host = false;
			attr->exclude_callchain_user = true;
			attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
		}
	}
}

bool counter_set_open(struct counter_set *set, const struct event_plan *plan, pid_t tid, int signal,
		      bool pin_first, GError **error)
{
	for (unsigned event = 0; event < plan->count; event++) {
		bool pin = pin_first && plan->events[event].class->hardware;

		for (unsigned i = 0; i < plan->events[event].attr_count; i++) {
			struct perf_event_attr attr = plan->events[event].attrs[i];

			attr.pinned = pin;
			if (!open_with_ring(&set->counters[set->count], &attr, tid, signal, error))
				return false;
			set->counters[set->count++].event = event;
		}
		pin_first &= !pin;
	}
	return true;
}

void counter_set_close(struct counter_set *set)
{
	for (; set->count; set->count--) {
		munmap(set->counters[set->count - 1].ring, RING_BYTES);
		close(set->counters[set->count - 1].fd);
	}
}

void counter_enable(int fd, bool enable)
{
	ioctl(fd, enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

/* A pinned event that finds no counter stops, and reads as empty until it is enabled again. */
static bool is_evicted(const struct counter *counter)
{
	struct counter_reading reading;

	return counter->is_pinned && read(counter->fd, &reading, sizeof(reading)) == 0;
}

void counter_set_enable(struct counter_set *set, bool enable)
{
	for (struct counter *counter = set->counters; counter < set->counters + set->count;
	     counter++) {
		counter->was_evicted |= enable && is_evicted(counter);
		counter_enable(counter->fd, enable);
	}
}

void counter_set_pace(const struct counter_set *set, const struct event_plan *plan, double share)
{
	for (unsigned i = 0; i < set->count; i++) {
		const struct perf_event_attr *attr = plan->events[set->counters[i].event].attrs;
		uint64_t hz = MAX((uint64_t)((double)attr->sample_freq * share), 1);

		/* Perf turns a clock's rate into a period, and would go on reporting the first. */
		if (attr->freq && attr->type != PERF_TYPE_SOFTWARE)
			ioctl(set->counters[i].fd, PERF_EVENT_IOC_PERIOD, &hz);
	}
}

bool counter_set_is_cramped(const struct counter_set *set, const struct event_plan *plan)
{
	for (const struct counter *counter = set->counters; counter < set->counters + set->count;
	     counter++)
		if (counter->last_period &&
		    counter->last_period < plan->events[counter->event].class->least_period)
			return true;
	return false;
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

void counter_set_add_times(const struct counter_set *set, struct counter_times *times)
{
	struct counter_reading own[FORMAT_MAX_EVENTS] = { 0 };

	for (const struct counter *counter = set->counters; counter < set->counters + set->count;
	     counter++) {
		counter_reading_join(&own[counter->event], counter_read(counter->fd));
		if (counter->was_evicted || is_evicted(counter))
			times->evicted_events |= 1U << counter->event;
	}
	for (unsigned event = 0; event < FORMAT_MAX_EVENTS; event++) {
		times->enabled_ns[event] += own[event].enabled_ns;
		times->running_ns[event] += own[event].running_ns;
	}
}

void counter_times_note(const struct counter_times *times, const struct event_plan *plan,
			GPtrArray *notes)
{
	for (unsigned event = 0; event < plan->count; event++) {
		uint64_t enabled_ns = times->enabled_ns[event];
		uint64_t running_ns = times->running_ns[event];

		if (times->evicted_events & 1U << event)
			text_add(notes,
				 "'%s' has no samples for a part of the run: the host's pinned "
				 "events took every counter\nEnd those, and record again.",
				 plan->events[event].used);
		else if (running_ns < enabled_ns - enabled_ns / 100)
			text_add(notes,
				 "'%s' had a counter only %.0f%% of the time, and its weights are "
				 "not scaled up: perf in the guest or on the host, or the host's "
				 "NMI watchdog, had it for the rest%s",
				 plan->events[event].used, text_percent(running_ns, enabled_ns),
				 plan->pinning.barred ? ", or a vCPU was moved to other cores" :
							"");
	}
}

/* Records are made of whole words, so a word never wraps around the ring. */
static uint64_t ring_word(const struct perf_event_mmap_page *ring, uint64_t position)
{
	struct bytes data = { (const uint8_t *)ring + ring->data_offset, ring->data_size };

	return bytes_uint(data, position % data.size, sizeof(uint64_t));
}

/* A count, and then addresses, among which are marks of whose they are. */
static void read_host_stack(const struct perf_event_mmap_page *ring, uint64_t position,
			    struct counter_record *record)
{
	for (uint64_t left = ring_word(ring, position);
	     left && record->host_depth < COUNTER_MAX_HOST_FRAMES; left--) {
		uint64_t address = ring_word(ring, position += sizeof(address));

		if (address < (uint64_t)PERF_CONTEXT_MAX)
			record->host_frames[record->host_depth++] = address;
	}
}

/* Overflows that were lost since the last one had their part of the difference. */
static uint64_t weigh(struct counter *counter, uint64_t value)
{
	uint64_t weight = (value - MIN(counter->last_value, value)) / (counter->lost + 1);

	counter->last_value = value;
	counter->lost = 0;
	return MAX(weight, 1);
}

/* A word of header, the address, the period, and then what the counter's attr has asked for. */
static void read_overflow(struct counter *counter, uint64_t position, unsigned misc,
			  struct counter_record *record)
{
	unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
	bool guest = mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;

	record->kind = guest ? COUNTER_GUEST_OVERFLOW : COUNTER_HOST_OVERFLOW;
	record->ip = ring_word(counter->ring, position + 8);
	record->count = counter->last_period = ring_word(counter->ring, position + 16);
	record->host_depth = 0;
	position += 24;
	if (counter->has_readings) {
		record->count = weigh(counter, ring_word(counter->ring, position));
		position += sizeof(struct counter_reading);
	}
	if (!guest && counter->has_host_stacks)
		read_host_stack(counter->ring, position, record);
}

bool counter_next(struct counter *counter, struct counter_record *record)
{
	struct perf_event_mmap_page *ring = counter->ring;
	uint64_t head = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);
	bool found = false;

	for (uint64_t tail = ring->data_tail; !found && tail < head;) {
		uint64_t word = ring_word(ring, tail);
		struct perf_event_header header;

		memcpy(&header, &word, sizeof(header));
		found = true;
		if (header.type == PERF_RECORD_SAMPLE) {
			read_overflow(counter, tail, header.misc, record);
		} else if (header.type == PERF_RECORD_LOST) {
			*record = (struct counter_record){ COUNTER_LOST,
							   .count = ring_word(ring, tail + 16) };
			counter->lost += record->count;
		} else if (header.type == PERF_RECORD_THROTTLE) {
			*record = (struct counter_record){ .kind = COUNTER_THROTTLED, .count = 1 };
		} else {
			found = false;
		}
		tail += MAX(header.size, sizeof(header));
		__atomic_store_n(&ring->data_tail, tail, __ATOMIC_RELEASE);
	}
	return found;
}
