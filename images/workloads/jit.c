/*
 * Generated code, entered as Java's interpreter does it: "jit MODE TAG". Two of its functions are
 * called "TAG one" and "TAG two", and turn the same loop three times as often and once. Every
 * process has them at the same address, and writes its /tmp/perf-PID.map just before it exits.
 */
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PLACE ((char *)0x10000000)
#define SLOT 64
#define TURNS 50000
#define ROUNDS 20
#define FILLER_LINES 300

enum slot {
	OUTER,
	INNER,
	ONE,
	TWO,
	BARE,
	SLOTS,
};

/*
 * They take a count in RDI, and two functions to go through in RSI and RDX. The loops have a stale
 * return address on top of the stack. The last keeps no frame pointer, and has RBP at data that
 * looks like a frame of the first.
 */
extern const char patterns[SLOTS * SLOT];
__asm__(".pushsection .rodata; .balign 64; patterns:\n"
	".irp next, %rsi, %rdx\n"
	"	push %rbp; mov %rsp, %rbp; lea 1f(%rip), %rax; push %rax; jmp *\\next\n"
	"	.fill 8, 1, 0xcc; 1: pop %rbp; ret; .balign 64\n"
	".endr; .rept 2\n"
	"	push %rbp; mov %rsp, %rbp; call 2f; sub $8, %rsp\n"
	"	1: dec %rdi; jnz 1b; leave; ret; 2: ret; .balign 64\n"
	".endr\n"
	"	push %rbp; push %rsi; push $0; lea (%rsp), %rbp\n"
	"	1: dec %rdi; jnz 1b; add $16, %rsp; pop %rbp; ret; .balign 64\n"
	".popsection");

static char *at(enum slot slot)
{
	return PLACE + (size_t)slot * SLOT;
}

static int generate(int flags, int fd)
{
	if (mmap(PLACE, sizeof(patterns), PROT_READ | PROT_WRITE | PROT_EXEC, flags | MAP_FIXED, fd,
		 0) == MAP_FAILED)
		return 1;
	memcpy(PLACE, patterns, sizeof(patterns));
	return 0;
}

static __attribute__((noinline)) void enter(enum slot slot, long turns, char *first, char *second)
{
	((void (*)(long, char *, char *))at(slot))(turns, first, second);
	__asm__ volatile(""); /* keeps that call from becoming a jump */
}

/* The lines that count come after one that they replace, and after many pages. */
static int write_map(const char *tag)
{
	static const char *const names[] = { "Interpreter", "Ljava/Inner;::run", "one", "two",
					     "bare" };
	char path[64];
	FILE *map;

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	map = fopen(path, "we");
	if (!map)
		return 1;
	fprintf(map, "%p 0x1000 thrown away\n", PLACE);
	for (unsigned i = 0; i < FILLER_LINES; i++)
		fprintf(map, "%x 1 %1000s\n", i, "filler");
	for (enum slot slot = 0; slot < SLOTS; slot++)
		fprintf(map, "%lx %x %s %s\n", (long)at(slot), SLOT, tag, names[slot]);
	return fclose(map) != 0;
}

static int wait_for_child(void)
{
	int status;

	return wait(&status) < 0 || status;
}

/* Its children have pids of their own, and a /tmp that is a mount below another root. */
static int contain(void)
{
	mkdir("/jail", 0755);
	return (mkdir("/jail/tmp", 0755) == 0 && mount("tmpfs", "/jail/tmp", "tmpfs", 0, NULL)) ||
	       chroot("/jail") || unshare(CLONE_NEWPID);
}

int main(int argc, char **argv)
{
	const char *mode = argc == 3 ? argv[1] : "";
	int fd = strcmp(mode, "shared") == 0 ? memfd_create("code", 0) : -1;

	if (argc != 3 || (fd >= 0 && ftruncate(fd, sizeof(patterns)) < 0) ||
	    generate(fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd))
		return 2;
	if (strcmp(mode, "forked") == 0 && fork())
		return wait_for_child() || write_map(argv[2]);
	if (strcmp(mode, "contained") == 0 && contain())
		return 2;
	if (strcmp(mode, "contained") == 0 && fork())
		return wait_for_child();
	for (unsigned i = 0; i < ROUNDS; i++) {
		enter(OUTER, 3L * TURNS, at(INNER), at(ONE));
		enter(OUTER, TURNS, at(INNER), at(TWO));
		enter(BARE, TURNS, at(OUTER) + 8, NULL);
	}
	return strcmp(mode, "forked") == 0 ? 0 : write_map(argv[2]);
}
