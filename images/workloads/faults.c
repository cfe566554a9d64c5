/*
 * Has page faults of each kind under the name "faulting", and prints how many perf has counted:
 *
 *	faults DISK
 */
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/perf_event.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE ((size_t)4096)
#define PAGES 16

static sigjmp_buf escape;

static void on_signal(int number)
{
	siglongjmp(escape, 1);
}

static char *map(int protection, int fd)
{
	return mmap(NULL, PAGES * PAGE, protection, MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0), fd,
		    0);
}

static void touch(volatile char *address)
{
	if (!sigsetjmp(escape, 1))
		(void)*address;
}

static void fault(int disk)
{
	char *file = map(PROT_READ, disk), *forbidden = map(PROT_NONE, -1);
	char *fresh = map(PROT_READ | PROT_WRITE, -1), *gone = map(PROT_READ, -1);

	madvise(file, PAGES * PAGE, MADV_RANDOM);
	munmap(gone, PAGES * PAGE);
	for (size_t offset = 0; offset < PAGES * PAGE; offset += PAGE) {
		/* This one waits for the disk, and is tried again. */
		touch(file + offset);
		touch(forbidden + offset);
		touch(gone + offset);
		/* The kernel has this one. */
		syscall(SYS_chdir, gone + offset);
		/* The kernel looks with faults off, and then asks for the page: neither counts. */
		syscall(SYS_futex, fresh + offset, FUTEX_WAKE_OP_PRIVATE, 0, 0, fresh + offset, 0);
	}
}

static uint64_t count_as(const char *name, int counter)
{
	uint64_t count = 0;

	prctl(PR_SET_NAME, name);
	return read(counter, &count, sizeof(count)) > 0 ? count : 0;
}

int main(int argc, char **argv)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.size = sizeof(attr),
					.config = PERF_COUNT_SW_PAGE_FAULTS };
	int counter = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
	int disk = argc == 2 ? open(argv[1], O_RDONLY) : -1;
	uint64_t before;

	if (counter < 0 || disk < 0) {
		perror("faults");
		return 1;
	}
	signal(SIGSEGV, on_signal);
	/* The first call brings its own code in. */
	count_as("faults", counter);
	before = count_as("faulting", counter);
	fault(disk);
	printf("faults %llu\n", (unsigned long long)(count_as("faults", counter) - before));
	return 0;
}
