#include "host/target/kvm/confine.h"

#include <errno.h>
#include <linux/kvm.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/error.h"

/* By name, so that one which this libseccomp does not know yet is just left out. */
static const char plain_calls[] =
	/* Descriptors. */
	"read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek close dup "
	"fcntl fsync fdatasync ftruncate fallocate eventfd2 memfd_create "
	"poll ppoll select pselect6 epoll_wait epoll_pwait epoll_ctl "
	/* Files: modules and programs are read as samples meet them, and top saves. */
	"openat stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 "
	"readlink readlinkat getdents64 getcwd mkdir rename renameat2 unlink unlinkat rmdir "
	"linkat utimensat flock "
	/* Sockets that are open already, and those of 'tprof-vm control'. */
	"recvfrom recvmsg sendto sendmsg shutdown bind connect setsockopt getsockopt getsockname "
	"brk mmap mremap munmap mprotect madvise "
	"futex set_robust_list rseq sched_yield sched_getaffinity exit exit_group "
	"clock_gettime clock_getres gettimeofday time nanosleep clock_nanosleep restart_syscall "
	"timer_create timer_settime timer_gettime timer_delete "
	"rt_sigaction rt_sigprocmask rt_sigpending rt_sigreturn rt_sigtimedwait sigaltstack "
	/* virtiofsd is ended and reaped. */
	"kill tgkill wait4 waitid "
	"getpid gettid getuid geteuid getgid getegid getpgrp getrandom getrusage sysinfo uname";

#define WHOLE UINT32_MAX
#define IOCTL_TYPE(type) _IOC_TYPEMASK << _IOC_TYPESHIFT, (type) << _IOC_TYPESHIFT

/* struct termios2, which glibc uses from 2.42 on, clashes with its own header. */
#define TERMIOS2(direction, number) _IOC(direction, 'T', number, 44)

static const struct narrow_call {
	int number;
	unsigned argument;
	uint64_t mask;
	uint64_t value;
} narrow_calls[] = {
	{ SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD },
	{ SCMP_SYS(prctl), 0, WHOLE, PR_SET_NAME },
	{ SCMP_SYS(ioctl), 1, IOCTL_TYPE(KVMIO) },
	{ SCMP_SYS(ioctl), 1, IOCTL_TYPE(_IOC_TYPE(PERF_EVENT_IOC_ENABLE)) },
	/* The terminal's modes and size, but not TIOCSTI, which types into the user's shell. */
	{ SCMP_SYS(ioctl), 1, WHOLE, TCGETS },
	{ SCMP_SYS(ioctl), 1, WHOLE, TCSETS },
	{ SCMP_SYS(ioctl), 1, WHOLE, TCSETSW },
	{ SCMP_SYS(ioctl), 1, WHOLE, TCSETSF },
	{ SCMP_SYS(ioctl), 1, WHOLE, TERMIOS2(_IOC_READ, 0x2a) },
	{ SCMP_SYS(ioctl), 1, WHOLE, TERMIOS2(_IOC_WRITE, 0x2b) },
	{ SCMP_SYS(ioctl), 1, WHOLE, TERMIOS2(_IOC_WRITE, 0x2c) },
	{ SCMP_SYS(ioctl), 1, WHOLE, TERMIOS2(_IOC_WRITE, 0x2d) },
	{ SCMP_SYS(ioctl), 1, WHOLE, TCFLSH },
	{ SCMP_SYS(ioctl), 1, WHOLE, TIOCGWINSZ },
	{ SCMP_SYS(ioctl), 1, WHOLE, TIOCGPGRP },
};

/* Like libseccomp, these return a negative errno. */
static int allow_calls(scmp_filter_ctx filter)
{
	g_auto(GStrv) names = g_strsplit(plain_calls, " ", -1);
	int status = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 2,
				      SCMP_A0(SCMP_CMP_EQ, AF_UNIX, 0),
				      SCMP_A1(SCMP_CMP_EQ, SOCK_DGRAM | SOCK_CLOEXEC, 0));

	for (char **name = names; !status && *name; name++) {
		int number = seccomp_syscall_resolve_name(*name);

		if (number != __NR_SCMP_ERROR)
			status = seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 0);
	}
	for (size_t i = 0; !status && i < G_N_ELEMENTS(narrow_calls); i++) {
		const struct narrow_call *call = &narrow_calls[i];

		status = seccomp_rule_add(
			filter, SCMP_ACT_ALLOW, call->number, 1,
			SCMP_CMP(call->argument, SCMP_CMP_MASKED_EQ, call->mask, call->value));
	}
	return status;
}

static int load(scmp_filter_ctx filter)
{
	int status = allow_calls(filter);

	/* Before Linux 5.16 a filter would also turn speculative stores off, and slow the guest. */
	seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1);
	seccomp_attr_set(filter, SCMP_FLTATR_CTL_LOG, 1);
	seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2);
	status = status ?: seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
	return status ?: seccomp_load(filter);
}

bool confine_process(GError **error)
{
	/* With ENOSYS a library that tries a newer call, such as clone3, goes back to the older. */
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
	int status = filter ? load(filter) : -ENOMEM;

	seccomp_release(filter);
	return status == 0 || fail(error,
				   "the VMM runs without its seccomp filter: %s\n"
				   "Use a host kernel with CONFIG_SECCOMP_FILTER.",
				   g_strerror(-status));
}
