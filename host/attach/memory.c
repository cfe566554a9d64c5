#include "host/attach/memory.h"

#include <inttypes.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "base/error.h"

#define MAX_RANGES 512

/*
 * Room for the pages that are copied during one stop; a new module's tables can take many. Only the
 * slots that are used take memory.
 */
#define MAX_PAGES 16384
#define SLOTS (2 * MAX_PAGES)

#define BYTES_PER_STOP (128 * KIB)

struct slot {
	uint64_t gpa;
	uint64_t stop; /* the slot is free unless this is the current one */
	const uint8_t *page;
};

struct memory {
	struct domain *domain; /* or NULL */
	pid_t pid;
	GMutex lock; /* is held to change @ranges, and by other threads to read them */
	GArray *ranges;
	const char *unsupported;

	uint64_t stop;
	size_t used;
	struct slot slots[SLOTS];
	uint8_t kept[GUEST_PAGE_SIZE];
	uint8_t pages[MAX_PAGES][GUEST_PAGE_SIZE];
};

/* "  0000000000100000-000000001fffffff (prio 0, ram): pc.ram @0000000000100000" */
static void parse_ranges(struct memory *memory, char *tree)
{
	char *view = strstr(tree, " AS \"memory\"");

	for (char *line;
	     view && (line = strsep(&view, "\n")) && !g_str_has_prefix(line, "FlatView");) {
		struct memory_range range = { .gpa = g_ascii_strtoull(line, &line, 16) };

		if (*line != '-' || !strstr(line, " ram): ") || memory->ranges->len == MAX_RANGES)
			continue;
		range.size = g_ascii_strtoull(line + 1, NULL, 16) + 1 - range.gpa;
		g_array_append_val(memory->ranges, range);
	}
}

static const struct memory_range *find_range(const struct memory *memory, uint64_t gpa, size_t size)
{
	for (guint i = memory->ranges->len; i-- > 0;) {
		const struct memory_range *range =
			&g_array_index(memory->ranges, struct memory_range, i);

		if (gpa - range->gpa < range->size && size <= range->size - (gpa - range->gpa))
			return range;
	}
	return NULL;
}

static bool read_directly(const struct memory *memory, uint64_t gpa, void *out, size_t size)
{
	const struct memory_range *range = find_range(memory, gpa, size);
	const struct iovec to = { out, size };
	const struct iovec from = {
		range ? (void *)(uintptr_t)(range->host_address + gpa - range->gpa) : NULL, size
	};

	return range && process_vm_readv(memory->pid, &to, 1, &from, 1, 0) == (ssize_t)size;
}

/* "Host virtual address for 0x0 (pc.ram) is 0x7f5d93e00000" */
static const char *find_host_addresses(struct memory *memory)
{
	uint8_t byte;

	if (!memory->pid)
		return "QEMU's process cannot be seen from here";
	for (guint i = 0; i < memory->ranges->len; i++) {
		struct memory_range *range = &g_array_index(memory->ranges, struct memory_range, i);
		g_autofree char *answer =
			domain_ask(memory->domain, NULL, "gpa2hva 0x%" PRIx64, range->gpa);
		const char *address = answer ? strstr(answer, ") is 0x") : NULL;

		if (!address)
			return "QEMU does not say where the guest's RAM is";
		range->host_address = g_ascii_strtoull(address + strlen(") is 0x"), NULL, 16);
		if (!read_directly(memory, range->gpa, &byte, sizeof(byte)))
			return errno == EPERM ? "this user may not read QEMU's memory" :
						"QEMU's memory cannot be read";
	}
	return NULL;
}

struct memory *memory_of_process(pid_t pid)
{
	struct memory *memory = g_new0(struct memory, 1);

	memory->pid = pid;
	memory->ranges = g_array_new(false, false, sizeof(struct memory_range));
	memory->stop = 1;
	return memory;
}

uint64_t memory_set_ranges(struct memory *memory, GArray *ranges)
{
	LOCKED(&memory->lock);
	uint64_t size = 0;

	g_array_unref(memory->ranges);
	memory->ranges = ranges;
	for (guint i = 0; i < ranges->len; i++)
		size += g_array_index(ranges, struct memory_range, i).size;
	return size;
}

struct memory *memory_open(struct domain *domain, GError **error)
{
	g_autofree char *tree = domain_ask(domain, error, "info mtree -f");
	struct memory *memory;

	if (!tree)
		return NULL;
	memory = memory_of_process(domain->tids[0]);
	memory->domain = domain;
	parse_ranges(memory, tree);
	if (!memory->ranges->len) {
		memory_free(memory);
		return fail_null(error, "QEMU lists no RAM for '%s'", domain->name);
	}
	memory->unsupported = find_host_addresses(memory);
	return memory;
}

void memory_free(struct memory *memory)
{
	if (memory)
		g_array_unref(memory->ranges);
	g_free(memory);
}

const char *memory_unsupported_reason(const struct memory *memory)
{
	return memory->unsupported;
}

/* Only RAM: a read of a device's registers, which the guest could lead us to, has effects. */
static bool read_now(const struct memory *memory, uint64_t gpa, uint8_t *out, size_t size)
{
	if (!memory->unsupported)
		return read_directly(memory, gpa, out, size);
	return memory->domain->gdb && find_range(memory, gpa, size) &&
	       gdb_read_physical(memory->domain->gdb, gpa, out, size);
}

static const uint8_t *page_at(void *context, uint64_t gpa)
{
	struct memory *memory = context;
	size_t index = (gpa / GUEST_PAGE_SIZE * 0x9e3779b1U) % SLOTS;
	uint8_t *page;

	if (gpa == MEMORY_KEPT_GPA)
		return memory->kept;
	for (; memory->slots[index].stop == memory->stop; index = (index + 1) % SLOTS)
		if (memory->slots[index].gpa == gpa)
			return memory->slots[index].page;
	if (memory->used == MAX_PAGES)
		return NULL;
	page = memory->pages[memory->used++];
	memory->slots[index] =
		(struct slot){ gpa, memory->stop,
			       read_now(memory, gpa, page, GUEST_PAGE_SIZE) ? page : NULL };
	return memory->slots[index].page;
}

/* The gdb stub answers only while the guest is stopped. */
static bool copy_page(void *context, uint64_t gpa, uint8_t *out)
{
	struct memory *memory = context;
	LOCKED(&memory->lock);

	return !memory->unsupported && read_directly(memory, gpa, out, GUEST_PAGE_SIZE);
}

struct guest_ram memory_pages(struct memory *memory)
{
	return (struct guest_ram){ .page = page_at, .context = memory, .copy_page = copy_page };
}

void memory_forget(struct memory *memory)
{
	memory->stop++;
	memory->used = 0;
}

void memory_keep_page(struct memory *memory, uint64_t gpa)
{
	const uint8_t *page = page_at(memory, gpa);

	if (page)
		memmove(memory->kept, page, sizeof(memory->kept));
}

bool memory_read(void *context, uint64_t gpa, uint8_t *out, size_t size)
{
	const struct memory *memory = context;
	struct gdb *gdb = memory->unsupported ? memory->domain->gdb : NULL;

	if (!gdb)
		return read_now(memory, gpa, out, size);
	for (size_t done = 0; done < size; done += BYTES_PER_STOP) {
		uint64_t start_ns = clock_now_ns();
		bool whole;

		if (gdb_stop(gdb, NULL) != GDB_STOPPED)
			return false;
		whole = read_now(memory, gpa + done, out + done, MIN(size - done, BYTES_PER_STOP));
		if (!gdb_continue(gdb) || !whole)
			return false;
		g_usleep((clock_now_ns() - start_ns) / NS_PER_US);
	}
	return true;
}
