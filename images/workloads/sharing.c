/*
 * Threads that share memory in several ways: "sharing KIND together|apart THREADS STEPS". Apart,
 * each thread does the same work on memory of its own. Thread N runs on CPU N. It prints the
 * nanoseconds from the common start to the last thread's end, divided by the steps of one thread.
 */
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define CHECK(call) ((call) < 0 ? err(1, #call) : (void)0)

#define MAX_THREADS 256
#define PAGE_BYTES 4096
#define NEIGHBOURS 8

struct resource {
	_Alignas(PAGE_BYTES) _Atomic uint64_t words[NEIGHBOURS];
	int event_fd, file_fd;
};

struct thread {
	_Alignas(PAGE_BYTES) pthread_t id;
	unsigned index;
	struct resource *resource;
	int event_fd, file_fd;
	uint64_t state;
	int64_t end_ns;
};

static struct resource resources[MAX_THREADS];
static struct thread threads[MAX_THREADS];
static pthread_barrier_t gate;
static atomic_uint absent;
static int64_t start_ns;
static long steps;
static void (*step)(struct thread *thread);

static int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Four cycles in each round, which no CPU can overlap. */
static void think(struct thread *thread, unsigned rounds)
{
	uint64_t state = thread->state;

	while (rounds--)
		state = state * 6364136223846793005 + 1;
	thread->state = state;
}

static void compute(struct thread *thread)
{
	think(thread, 100);
}

static void add_to_word(struct thread *thread)
{
	thread->resource->words[0]++;
}

static void add_to_neighbour(struct thread *thread)
{
	think(thread, 10);
	thread->resource->words[thread->index % NEIGHBOURS]++;
}

static void add_under_lock(struct thread *thread)
{
	_Atomic uint64_t *lock = &thread->resource->words[0], *sum = lock + 1;

	think(thread, 20);
	while (atomic_exchange(lock, 1))
		while (*lock)
			__builtin_ia32_pause();
	atomic_store_explicit(sum, *sum + 1, memory_order_relaxed);
	atomic_store_explicit(lock, 0, memory_order_release);
}

/* Checks that the flags stay whole. The CMP leaves an operand where QEMU 7.2 keeps them. */
static void exchange_pair(struct thread *thread)
{
	const uint64_t trap_flag = 0x100;
	uint64_t low = 0, high = 0, flags;

	__asm__ volatile("	lea -128(%%rsp), %%rsp\n"
			 "	stc\n"
			 "	jmp 1f\n"
			 "1:	cmp $-1, %%rbx\n"
			 "	lock cmpxchg16b (%4)\n"
			 "	pushf\n"
			 "	pop %2\n"
			 "	add $128, %%rsp"
			 : "+a"(low), "+d"(high), "=r"(flags)
			 : "b"(0), "r"(thread->resource->words), "c"(0)
			 : "memory");
	if (flags & trap_flag)
		errx(1, "the flags are corrupt");
}

static void write_event(struct thread *thread)
{
	CHECK(write(thread->event_fd, &(uint64_t){ 1 }, sizeof(uint64_t)));
}

static void seek(struct thread *thread)
{
	CHECK(lseek(thread->event_fd, 0, SEEK_CUR));
}

static void read_page(struct thread *thread)
{
	CHECK(pread(thread->file_fd, &thread->state, sizeof(thread->state), 0));
}

/* The calls of UnixBench's syscall test. Its jobs are processes, with one file in common. */
static void duplicate(struct thread *thread)
{
	CHECK(close(dup(thread->file_fd)));
	syscall(SYS_getpid);
	getuid();
	umask(022);
}

/* The first thread takes a page away from all others, which only compute. */
static void protect(struct thread *thread)
{
	if (thread->index)
		return think(thread, 2000);
	CHECK(mprotect(resources + MAX_THREADS - 1, PAGE_BYTES, PROT_READ | PROT_WRITE));
	resources[MAX_THREADS - 1].words[0]++;
	CHECK(mprotect(resources + MAX_THREADS - 1, PAGE_BYTES, PROT_READ));
}

static const struct {
	const char *name;
	void (*step)(struct thread *thread);
} kinds[] = {
	{ "nothing", compute },	    { "word", add_to_word },	{ "neighbours", add_to_neighbour },
	{ "lock", add_under_lock }, { "eventfd", write_event }, { "descriptor", seek },
	{ "page", read_page },	    { "shootdown", protect },	{ "syscall", duplicate },
	{ "pair", exchange_pair },
};

static void *run(void *argument)
{
	struct thread *thread = argument;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(thread->index, &cpus);
	CHECK(sched_setaffinity(0, sizeof(cpus), &cpus));
	if (step == duplicate)
		CHECK(unshare(CLONE_FILES | CLONE_FS));
	step(thread);
	pthread_barrier_wait(&gate);
	if (!--absent)
		start_ns = now_ns();
	while (absent)
		__builtin_ia32_pause();
	for (long left = steps; left > 0; left--)
		step(thread);
	thread->end_ns = now_ns();
	pthread_barrier_wait(&gate);
	return NULL;
}

/* Spare files lie between those in use, which would else be neighbours in the kernel's memory. */
static void open_files(struct resource *resource)
{
	CHECK(resource->event_fd = eventfd(0, 0));
	CHECK(resource->file_fd = memfd_create("page", 0));
	CHECK(write(resource->file_fd, resource, PAGE_BYTES));
	CHECK(eventfd(0, 0));
}

int main(int argc, char **argv)
{
	unsigned count = argc == 5 ? (unsigned)strtoul(argv[3], NULL, 10) : 0;
	int64_t end_ns = 0;

	for (size_t i = 0; count && i < sizeof(kinds) / sizeof(kinds[0]); i++)
		if (strcmp(argv[1], kinds[i].name) == 0)
			step = kinds[i].step;
	if (!step || count >= MAX_THREADS)
		errx(2, "usage: sharing KIND together|apart THREADS STEPS");
	steps = strtol(argv[4], NULL, 10);
	absent = count;
	pthread_barrier_init(&gate, NULL, count);
	for (unsigned i = 0; i < count; i++) {
		struct resource *resource = &resources[strcmp(argv[2], "apart") == 0 ? i : 0];

		open_files(&resources[i]);
		threads[i] = (struct thread){ .index = i,
					      .resource = resource,
					      .event_fd = resource->event_fd,
					      .file_fd = resource->file_fd };
	}
	for (unsigned i = 0; i < count; i++)
		if (pthread_create(&threads[i].id, NULL, run, &threads[i]))
			errx(1, "cannot start a thread");
	for (unsigned i = 0; i < count; i++) {
		pthread_join(threads[i].id, NULL);
		end_ns = threads[i].end_ns > end_ns ? threads[i].end_ns : end_ns;
	}
	printf("%.2f\n", (double)(end_ns - start_ns) / (double)steps);
	return 0;
}
