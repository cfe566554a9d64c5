/*
 * Known call chains, for the tests to build as a distribution would: "chain MODE MILLISECONDS".
 * Each mode goes from main() through outer() and middle() to a function of its own name.
 */
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Each use of it after a call keeps that call from becoming a jump. */
static volatile unsigned sink;

#if __has_attribute(noipa)
#define FUNCTION static __attribute__((noipa))
#else
#define FUNCTION static __attribute__((noinline))
#endif

FUNCTION void leaf(void)
{
	for (unsigned i = 0; i < 20000; i++)
		sink += i;
}

FUNCTION void plain(void)
{
	leaf();
	sink++;
}

/* The compiler finds such a frame through a saved pointer. */
FUNCTION void realigned(void)
{
	_Alignas(64) volatile char block[64];
	volatile char *more = alloca(sink % 64 + 1);

	*block = *more = 1;
	leaf();
	sink += (unsigned)(*block + *more);
}

FUNCTION int compare(const void *a, const void *b)
{
	leaf();
	return *(const int *)a - *(const int *)b;
}

FUNCTION void callback(void)
{
	int numbers[] = { 2, 1 };

	qsort(numbers, 2, sizeof(*numbers), compare);
	sink++;
}

FUNCTION void handler(int number)
{
	leaf();
	sink += (unsigned)number;
}

FUNCTION void signalled(void)
{
	sink += (unsigned)raise(SIGUSR1);
}

FUNCTION void reading(void)
{
	static char buffer[65536];
	static int fd;

	fd = fd ?: open("/dev/zero", O_RDONLY);
	sink += (unsigned)read(fd, buffer, sizeof(buffer));
}

FUNCTION void timing(void)
{
	for (unsigned i = 0; i < 5000; i++)
		sink += (unsigned)time(NULL);
}

/* For the benchmark: 20 user frames, under a system call that goes deep too. */
FUNCTION void deep(void)
{
	static unsigned depth;

	if (++depth < 13)
		deep();
	else
		sink += (unsigned)(close(creat("/tmp/deep", 0600)) + unlink("/tmp/deep"));
	sink += depth--;
}

static const struct mode {
	const char *name;
	void (*run)(void);
} modes[] = {
	{ "plain", plain },	    { "thread", plain },      { "forked", plain },
	{ "realigned", realigned }, { "callback", callback }, { "signalled", signalled },
	{ "reading", reading },	    { "timing", timing },     { "deep", deep },
};

static long duration_ms;

FUNCTION void middle(const struct mode *mode)
{
	for (unsigned i = 0; i < 20; i++)
		mode->run();
}

FUNCTION void *outer(void *mode)
{
	for (clock_t end = clock() + duration_ms * (CLOCKS_PER_SEC / 1000); clock() < end;)
		middle(mode);
	return NULL;
}

int main(int argc, char **argv)
{
	static char other_stack[65536];
	const struct mode *mode = modes, *end = modes + sizeof(modes) / sizeof(*modes);
	pthread_t thread;

	while (argc == 3 && mode < end && strcmp(mode->name, argv[1]) != 0)
		mode++;
	if (argc != 3 || mode == end)
		return 2;
	duration_ms = strtol(argv[2], NULL, 10);
	sigaltstack(&(stack_t){ .ss_sp = other_stack, .ss_size = sizeof(other_stack) }, NULL);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_ONSTACK },
		  NULL);
	if (strcmp(mode->name, "thread") == 0)
		return pthread_create(&thread, NULL, outer, (void *)mode) ||
		       pthread_join(thread, NULL);
	if (strcmp(mode->name, "forked") == 0 && fork())
		return wait(NULL) < 0;
	return outer((void *)mode) != NULL;
}
