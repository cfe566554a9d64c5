#include "vmm/ram.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/owned.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define HUGE_PAGE_SIZE (2 * MIB)

/* KVM gives the guest a huge page only where its address and the host's are aligned alike. */
static void *map_aligned(uint64_t size, int fd)
{
	uint8_t *room =
		mmap(NULL, size + HUGE_PAGE_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t before = align_up((uintptr_t)room, HUGE_PAGE_SIZE) - (uintptr_t)room;
	int flags = MAP_FIXED | (fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS);

	if (room == MAP_FAILED)
		return MAP_FAILED;
	if (mmap(room + before, size, PROT_READ | PROT_WRITE, flags, fd, 0) == MAP_FAILED) {
		munmap(room, size + HUGE_PAGE_SIZE);
		return MAP_FAILED;
	}
	if (before)
		munmap(room, before);
	munmap(room + before + size, HUGE_PAGE_SIZE - before);
	return room + before;
}

bool ram_create(struct ram *ram, uint64_t size, bool shared, GError **error)
{
	OWNED_FD fd = shared ? memfd_create("guest-ram", MFD_CLOEXEC) : -1;
	void *host = MAP_FAILED;

	if (!shared || (fd >= 0 && ftruncate(fd, (off_t)size) == 0))
		host = map_aligned(size, fd);
	if (host == MAP_FAILED)
		return fail(error,
			    "cannot allocate %zu MiB of guest memory: %s\nGive a smaller --memory.",
			    (size_t)(size / MIB), g_strerror(errno));
	madvise(host, size, MADV_HUGEPAGE);
	madvise(host, size, MADV_DONTDUMP);
	madvise(host, size, MADV_DONTFORK);
	*ram = (struct ram){ host, size, fd_steal(&fd), NULL };
	return true;
}

void ram_destroy(struct ram *ram)
{
	if (!ram->host)
		return;
	ram_finish_populating(ram);
	munmap(ram->host, ram->size);
	fd_close(&ram->fd);
	ram->host = NULL;
}

void *ram_at(const struct ram *ram, uint64_t gpa, uint64_t size)
{
	uint64_t low = ram_low_size(ram), high = ram->size - low;

	if (gpa < low)
		return size <= low - gpa ? ram->host + gpa : NULL;
	gpa -= RAM_HIGH_GPA;
	return gpa < high && size <= high - gpa ? ram->host + low + gpa : NULL;
}

/* Makes the host allocate a page at every @step, by a write that changes nothing. */
static void touch(const struct ram *ram, uint64_t step)
{
	for (uint64_t offset = 0; offset < ram->size; offset += step)
		__atomic_fetch_or((volatile uint8_t *)ram->host + offset, 0, __ATOMIC_RELAXED);
}

static void *populate(void *argument)
{
	const struct ram *ram = argument;

	/*
	 * Most hosts give a memory file huge pages only on MADV_COLLAPSE, which skips ranges that
	 * have no page yet.
	 */
	touch(ram, HUGE_PAGE_SIZE);
	madvise(ram->host, ram->size, MADV_COLLAPSE);
	if (madvise(ram->host, ram->size, MADV_POPULATE_WRITE) < 0 && errno == EINVAL)
		touch(ram, GUEST_PAGE_SIZE); /* before Linux 5.14 */
	return NULL;
}

void ram_start_populating(struct ram *ram)
{
	ram->populator = g_thread_new("populator", populate, ram);
}

bool ram_finish_populating(struct ram *ram)
{
	if (!ram->populator)
		return false;
	g_thread_join(g_steal_pointer(&ram->populator));
	return true;
}

static const uint8_t *page_at(void *context, uint64_t gpa)
{
	return ram_at(context, gpa, GUEST_PAGE_SIZE);
}

struct guest_ram ram_reader(struct ram *ram)
{
	return (struct guest_ram){ page_at, ram, .flat = { ram->host, ram_low_size(ram) } };
}
