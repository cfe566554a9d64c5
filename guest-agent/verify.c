/* tprof-verify: work whose profile is known, for 'tprof-vm doctor --verify'; see protocol.h. */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "guest-agent/guest.h"

#define UNIT ((size_t)4096) /* bytes for each tenth of the split */

/* Every kernel makes random bytes by the same loop, whichever system call asks for them. */
static uint64_t work(int fd, uint64_t steps)
{
	static char buffer[5 * UNIT];
	uint64_t start_ns = clock_now_ns();

	while (steps--)
		if (read(fd, buffer, 5 * UNIT) + pread(fd, buffer, 3 * UNIT, 0) +
			    readv(fd, &(struct iovec){ buffer, 2 * UNIT }, 1) !=
		    10 * UNIT)
			err(1, "cannot read /dev/urandom");
	return clock_now_ns() - start_ns;
}

static void mark(const char *word)
{
	if (!link_tell(VERIFY_PROGRAM, MESSAGE_MARK, word, strlen(word)))
		exit(1);
}

/* 0 if there is no counter. */
static uint64_t count(int fd)
{
	uint64_t value;

	return read(fd, &value, sizeof(value)) == sizeof(value) ? value : 0;
}

int verify_main(int argc, char **argv)
{
	struct perf_event_attr cycles = { .size = sizeof(cycles), .exclude_user = 1, .pinned = 1 };
	OWNED_FD counter = (int)syscall(SYS_perf_event_open, &cycles, 0, -1, -1, 0);
	OWNED_FD source = open("/dev/urandom", O_RDONLY);
	uint64_t round_ns = argc == 2 ? strtoull(argv[1], NULL, 10) : 0, steps = 0;

	mark("stop");
	for (uint64_t spent_ns = 0; spent_ns <= round_ns; steps++)
		spent_ns += work(source, 1);
	for (unsigned round = 0; round < VERIFY_ROUNDS; round++) {
		uint64_t plain_ns = work(source, steps), sampled_ns, counted;

		mark("start");
		counted = count(counter);
		sampled_ns = work(source, steps);
		counted = count(counter) - counted;
		mark("stop");
		printf("%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", plain_ns, sampled_ns, counted);
	}
	return 0;
}
