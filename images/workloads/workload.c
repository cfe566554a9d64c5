/* Guest workloads for the tests: "workload NAME AMOUNT [PATH]". It keeps frame pointers. */
#include <dirent.h>
#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/bpf.h>
#include <linux/kvm.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/io.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))
#define CHECK(call) ((call) < 0 ? err(1, #call) : (void)0)

#define UNUSED_PORT 0xe6
#define PAGE_BYTES 4096
#define DOCUMENTS 8
#define WORKERS 4

static char buffer[16384];
static const char *path;
static int ends[2];

static int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void echo_in_child(int input, int output)
{
	ssize_t size;

	if (fork() != 0)
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	while ((size = read(input, buffer, sizeof(buffer))) > 0)
		CHECK(write(output, buffer, (size_t)size));
	_exit(0);
}

static void open_pipes(void)
{
	int there[2], back[2];

	CHECK(pipe(there));
	CHECK(pipe(back));
	echo_in_child(there[0], back[1]);
	ends[0] = back[0];
	ends[1] = there[1];
}

static void open_tcp(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int listener = socket(AF_INET, SOCK_STREAM, 0), server;
	socklen_t size = sizeof(address);

	CHECK(bind(listener, (struct sockaddr *)&address, size));
	CHECK(listen(listener, 1));
	CHECK(getsockname(listener, (struct sockaddr *)&address, &size));
	CHECK(ends[0] = ends[1] = socket(AF_INET, SOCK_STREAM, 0));
	CHECK(connect(ends[0], (struct sockaddr *)&address, size));
	CHECK(server = accept(listener, NULL, NULL));
	echo_in_child(server, server);
}

static void ping(void)
{
	CHECK(write(ends[1], buffer, 1024));
	CHECK(read(ends[0], buffer, sizeof(buffer)));
}

static void fork_and_exec(void)
{
	if (fork() == 0) {
		execl("/bin/true", "true", NULL);
		_exit(1);
	}
	CHECK(wait(NULL));
}

static void write_file(void)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);

	for (int i = 0; i < 32; i++)
		CHECK(write(fd, buffer, sizeof(buffer)));
	CHECK(fsync(fd));
	CHECK(close(fd));
	CHECK(unlink(path));
}

/* The kernel takes the faults itself, inside read(). */
static void fault_in_kernel(void)
{
	const size_t size = 1 << 20;
	void *fresh = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int zero = open("/dev/zero", O_RDONLY);

	CHECK(read(zero, fresh, size));
	CHECK(close(zero));
	CHECK(munmap(fresh, size));
}

/* A program that calls a helper, so that it is both a leaf and a caller. */
static void load_bpf(void)
{
	struct bpf_insn program[66] = {
		[64] = { .code = BPF_ALU64 | BPF_MOV }, [65] = { .code = BPF_JMP | BPF_EXIT }
	};
	union bpf_attr load = {
		.prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
		.insn_cnt = sizeof(program) / sizeof(program[0]),
		.insns = (uintptr_t)program,
		.license = (uintptr_t) "GPL",
		.prog_name = "dice",
	};

	for (int i = 0; i < 64; i++)
		program[i] = (struct bpf_insn){ .code = BPF_JMP | BPF_CALL,
						.imm = BPF_FUNC_get_prandom_u32 };
	CHECK(ends[0] = (int)syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load)));
}

static void open_zeros(void)
{
	CHECK(ends[1] = open("/dev/zero", O_RDONLY));
}

/* PATH is the BTF id of a kernel function. A program runs as that returns, until we exit. */
static void attach_fexit(void)
{
	struct bpf_insn program[] = { { .code = BPF_ALU64 | BPF_MOV },
				      { .code = BPF_JMP | BPF_EXIT } };
	union bpf_attr load = {
		.prog_type = BPF_PROG_TYPE_TRACING,
		.insn_cnt = sizeof(program) / sizeof(program[0]),
		.insns = (uintptr_t)program,
		.license = (uintptr_t) "GPL",
		.expected_attach_type = BPF_TRACE_FEXIT,
		.attach_btf_id = (uint32_t)strtoul(path, NULL, 10),
	};
	static union bpf_attr attach;

	CHECK(ends[0] = (int)syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load)));
	attach.raw_tracepoint.prog_fd = (uint32_t)ends[0];
	CHECK(syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attach, sizeof(attach)));
	open_zeros();
}

static void read_zeros(void)
{
	CHECK(read(ends[1], buffer, sizeof(buffer)));
}

static void run_bpf(void)
{
	union bpf_attr run = {
		.test = { .prog_fd = (uint32_t)ends[0],
			  .data_in = (uintptr_t)buffer,
			  .data_size_in = 64,
			  .repeat = 1000 },
	};

	CHECK(syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run)));
}

static KEPT void user_inner(void)
{
	for (volatile int i = 0; i < 20000; i++)
		;
}

static KEPT void user_outer(void)
{
	user_inner();
	for (int i = 0; i < 20; i++)
		getppid();
}

static void *named_thread(void *unused)
{
	prctl(PR_SET_NAME, path);
	printf("thread %d %d\n", getpid(), gettid());
	fflush(stdout);
	while (path)
		user_outer();
	return NULL;
}

static void start_thread(void)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, named_thread, NULL) != 0)
		errx(1, "pthread_create");
}

/* PATH is what to tell the test module. */
static void drive_spinner(void)
{
	int fd = open("/proc/spinner_a", O_WRONLY);

	CHECK(write(fd, path, strlen(path)));
	CHECK(close(fd));
}

static void rest(void)
{
	usleep(50000);
}

static void ask_for_parent(void)
{
	getppid();
}

static void ask_for_pid(void)
{
	getpid();
}

static void open_port(void)
{
	CHECK(ioperm(UNUSED_PORT, 1, 1));
}

static void write_port(void)
{
	outb(0, UNUSED_PORT);
}

static void use_files(void)
{
	struct stat status;
	int fd;

	CHECK(mkdir("/dev/shm/folder", 0700));
	CHECK(fd = open("/dev/shm/folder/file", O_RDWR | O_CREAT, 0600));
	CHECK(pwrite(fd, buffer, 5000, 0));
	CHECK(pread(fd, buffer, 5000, 0));
	CHECK(lseek(fd, 1, SEEK_SET));
	CHECK(ftruncate(fd, 1));
	CHECK(fchmod(fd, 0644));
	CHECK(fsync(fd));
	CHECK(close(fd));
	CHECK(symlink("file", "/dev/shm/folder/link"));
	CHECK(lstat("/dev/shm/folder/link", &status));
	CHECK(rename("/dev/shm/folder/link", "/dev/shm/folder/file"));
	CHECK(unlink("/dev/shm/folder/file"));
	CHECK(rmdir("/dev/shm/folder"));
}

/* Then no other task takes the CPU from it, and it leaves only to sleep. */
static void take_priority(void)
{
	CHECK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 99 }));
}

/* Prints the nanoseconds that each took. */
static void sleep_in_two_ways(void)
{
	int64_t start_ns = now_ns(), middle_ns;

	CHECK(usleep(300000));
	middle_ns = now_ns();
	CHECK(poll(NULL, 0, 100));
	printf("slept %" PRId64 " %" PRId64 "\n", middle_ns - start_ns, now_ns() - middle_ns);
}

/* PATH is "START-END", in hexadecimal. Writes what /proc/kcore has there. */
static void dump_kernel_text(void)
{
	char *rest;
	uint64_t start = strtoull(path, &rest, 16), end = strtoull(rest + 1, NULL, 16);
	int core = open("/proc/kcore", O_RDONLY);
	Elf64_Phdr segment;

	for (off_t at = sizeof(Elf64_Ehdr);
	     pread(core, &segment, sizeof(segment), at) == sizeof(segment);
	     at += (off_t)sizeof(segment))
		if (segment.p_type == PT_LOAD && start - segment.p_vaddr < segment.p_memsz)
			break;
	for (; start < end; start += sizeof(buffer)) {
		size_t size = end - start < sizeof(buffer) ? end - start : sizeof(buffer);

		CHECK(pread(core, buffer, size,
			    (off_t)(segment.p_offset + start - segment.p_vaddr)));
		CHECK(write(STDOUT_FILENO, buffer, size));
	}
}

static volatile sig_atomic_t traps;

static void count_trap(int signal, siginfo_t *info, void *context)
{
	traps += info->si_code == TRAP_TRACE;
}

static void catch_traps(void)
{
	CHECK(sigaction(SIGTRAP,
			&(struct sigaction){ .sa_sigaction = count_trap, .sa_flags = SA_SIGINFO },
			NULL));
}

/* With the trap flag, over three instructions. */
static void single_step(void)
{
	traps = 0;
	asm volatile("sub $128, %%rsp; pushf; pushf; orq $0x100, (%%rsp); popf; nop; nop; popf;"
		     "add $128, %%rsp" ::
			     : "memory", "cc");
	if (traps != 3)
		errx(1, "three steps gave %d traps", traps);
}

/* A block that ends in RDTSC faults first, with what could be a late time in its registers. */
static void fault_before_rdtsc(void)
{
	void *fresh = mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	asm volatile("mov $100, %%edx; movb $0, (%0); rdtsc" ::"r"(fresh) : "rax", "rdx", "memory");
}

/* Two functions with no branch between them: of 7 instructions, and of 12 with the return. */
asm(".text; .type falls_through, @function; falls_through: .rept 7; nop; .endr;"
    ".type fallen_into, @function; fallen_into: .rept 11; nop; .endr; ret;"
    ".size falls_through, 7; .size fallen_into, 12");
void falls_through(void);

static int inner_vcpu;

/* A guest of our own, in real mode: "jmp ." at the address to which a CPU is reset. */
static void make_guest(void)
{
	uint8_t *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct kvm_userspace_memory_region ram = { .guest_phys_addr = 0xfffff000,
						   .memory_size = 4096,
						   .userspace_addr = (uintptr_t)page };
	int vm = ioctl(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, 0);

	if (page == MAP_FAILED || ioctl(vm, KVM_SET_USER_MEMORY_REGION, &ram) < 0 ||
	    (inner_vcpu = ioctl(vm, KVM_CREATE_VCPU, 0)) < 0)
		err(1, "KVM");
	page[0xff0] = 0xeb;
	page[0xff1] = 0xfe;
}

static void run_guest(void)
{
	ioctl(inner_vcpu, KVM_RUN, 0);
}

static char documents[DOCUMENTS][32];

static void write_documents(void)
{
	CHECK(mkdir("/dev/shm/documents", 0700));
	/* A server's table of descriptors is not empty. */
	for (int i = 0; i < 160; i++)
		CHECK(dup(STDIN_FILENO));
	for (size_t i = 0; i < DOCUMENTS; i++) {
		int fd;

		snprintf(documents[i], sizeof(documents[i]), "/dev/shm/documents/%zu", i);
		CHECK(fd = open(documents[i], O_WRONLY | O_CREAT, 0600));
		CHECK(write(fd, buffer, 300 + 700 * i));
		CHECK(close(fd));
	}
}

static void read_file(const char *name)
{
	struct stat status;
	ssize_t size;
	int fd;

	CHECK(fd = open(name, O_RDONLY));
	CHECK(fstat(fd, &status));
	do
		CHECK(size = read(fd, buffer, 1024));
	while (size > 0);
	CHECK(close(fd));
}

/* What a build or a backup asks of a file system. */
static void browse(void)
{
	struct stat status;
	int folder;

	CHECK(folder = open("/dev/shm/documents", O_RDONLY | O_DIRECTORY));
	CHECK(getdents64(folder, buffer, sizeof(buffer)));
	CHECK(close(folder));
	for (size_t i = 0; i < DOCUMENTS; i++) {
		CHECK(syscall(SYS_getcwd, buffer, PAGE_BYTES));
		CHECK(stat(documents[i], &status));
		CHECK(syscall(SYS_getcwd, buffer, PAGE_BYTES));
		CHECK(access(documents[i], R_OK));
		read_file(documents[i]);
	}
	use_files();
	for (int i = 0; i < 3; i++)
		read_file("/proc/self/limits");
}

static void ignore_signal(int signal)
{
}

static void prepare_tasks(void)
{
	CHECK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore_signal }, NULL));
	open_pipes();
}

static void use_memory(size_t size)
{
	char *fresh = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (fresh == MAP_FAILED)
		err(1, "mmap");
	for (size_t at = 0; at < size; at += PAGE_BYTES)
		fresh[at] = 1;
	CHECK(mprotect(fresh, size / 2, PROT_READ));
	CHECK(munmap(fresh, size));
}

/* What a shell or a server asks of the scheduler and of memory. */
static void run_tasks(void)
{
	pid_t child;

	CHECK(child = fork());
	if (child == 0)
		_exit(0);
	CHECK(waitpid(child, NULL, 0));
	for (int i = 0; i < 4; i++) {
		use_memory((size_t)16 * PAGE_BYTES);
		CHECK(raise(SIGUSR1));
	}
	for (int i = 0; i < 16; i++)
		ping();
}

static char own_file[32];
static int own_counter;

static void wait_for_workers(void)
{
	int status;

	while (wait(&status) > 0)
		if (status != 0)
			_exit(1);
}

/* Returns in a process on each of the first CPUs. They share no file. */
static void start_workers(void)
{
	int worker = WORKERS - 1, fd;
	cpu_set_t cpus;

	for (; worker > 0; worker--) {
		pid_t child;

		CHECK(child = fork());
		if (child == 0)
			break;
	}
	atexit(wait_for_workers);
	CPU_ZERO(&cpus);
	CPU_SET(worker, &cpus);
	CHECK(sched_setaffinity(0, sizeof(cpus), &cpus));
	snprintf(own_file, sizeof(own_file), "/dev/shm/worker-%d", worker);
	CHECK(fd = open(own_file, O_WRONLY | O_CREAT, 0600));
	CHECK(write(fd, buffer, 512));
	CHECK(pipe(ends));
	CHECK(own_counter = eventfd(0, 0));
}

static void work_alone(void)
{
	eventfd_t count;

	read_file(own_file);
	for (int i = 0; i < 3; i++)
		ping();
	CHECK(eventfd_write(own_counter, 1));
	CHECK(eventfd_read(own_counter, &count));
	getppid();
}

/* Into the kernel at PATH, with the file "next" as its initramfs. */
static void kexec(void)
{
	static const char line[] = "console=ttyS0 quiet panic=-1 nokaslr cryptomgr.notests";

	CHECK(syscall(SYS_kexec_file_load, open(path, O_RDONLY), open("next", O_RDONLY),
		      sizeof(line), line, 0L));
	CHECK(reboot(RB_KEXEC));
}

static const struct {
	const char *name;
	void (*prepare)(void);
	void (*step)(void);
} workloads[] = {
	{ "labels", NULL, falls_through },
	{ "pipe", open_pipes, ping },
	{ "tcp", open_tcp, ping },
	{ "fork", NULL, fork_and_exec },
	{ "file", NULL, write_file },
	{ "fault", NULL, fault_in_kernel },
	{ "bpf", load_bpf, run_bpf },
	{ "user", NULL, user_outer },
	{ "thread", start_thread, rest },
	{ "spin", NULL, drive_spinner },
	{ "getppid", NULL, ask_for_parent },
	{ "getpid", NULL, ask_for_pid },
	{ "port", open_port, write_port },
	{ "files", NULL, use_files },
	{ "sleeps", take_priority, sleep_in_two_ways },
	{ "text", NULL, dump_kernel_text },
	{ "fexit", attach_fexit, read_zeros },
	{ "zeros", open_zeros, read_zeros },
	{ "guest", make_guest, run_guest },
	{ "steps", catch_traps, single_step },
	{ "rdtsc", NULL, fault_before_rdtsc },
	{ "browse", write_documents, browse },
	{ "tasks", prepare_tasks, run_tasks },
	{ "kexec", NULL, kexec },
	{ "workers", start_workers, work_alone },
};

/* @amount is milliseconds, xSTEPS, or tSTEPS to print the nanoseconds of a step as well. */
static void repeat(void (*step)(void), const char *amount)
{
	long steps = *amount == 'x' || *amount == 't' ? strtol(amount + 1, NULL, 10) : 0;
	int64_t start_ns = now_ns(), end_ns = start_ns + strtol(amount, NULL, 10) * 1000000;

	for (long left = steps; left > 0; left--)
		step();
	while (!steps && now_ns() < end_ns)
		step();
	if (*amount == 't')
		printf("%.1f\n", (double)(now_ns() - start_ns) / (double)steps);
}

int main(int argc, char **argv)
{
	for (size_t i = 0; argc >= 3 && i < sizeof(workloads) / sizeof(workloads[0]); i++) {
		if (strcmp(argv[1], workloads[i].name) != 0)
			continue;
		path = argv[3];
		if (workloads[i].prepare)
			workloads[i].prepare();
		repeat(workloads[i].step, argv[2]);
		return 0;
	}
	errx(2, "usage: workload NAME MILLISECONDS|xSTEPS|tSTEPS [PATH]");
}
