#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "host/launch/sandbox.h"
#include "host/output/file_rule.h"
#include "host/output/recording_file.h"
#include "host/target/kvm/confine.h"
#include "tests/unit/unit.h"

/* The filter is for good, so each check has a process. */
static bool holds_in_child(bool (*check)(void))
{
	pid_t child = fork();
	int status = -1;

	if (!child)
		syscall(SYS_exit_group, !check());
	return waitpid(child, &status, 0) == child && status == 0;
}

static bool refused(long result)
{
	return result < 0 && errno == ENOSYS;
}

static bool reaches_out_in_vain(void)
{
	return confine_process(NULL) && refused(execl("/bin/false", "false", NULL)) &&
	       refused(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) &&
	       refused(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)) &&
	       refused(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) &&
	       refused(ptrace(PTRACE_PEEKDATA, getpid(), 0, 0)) &&
	       refused(ioctl(-1, TIOCSTI, "")) && refused(ioctl(-1, TIOCSTI | 1UL << 32, ""));
}

TEST(programs_networks_and_the_users_shell_are_out_of_reach)
{
	assert_true(holds_in_child(reaches_out_in_vain));
}

static void *try_socket(void *barrier)
{
	if (barrier)
		pthread_barrier_wait(barrier);
	return GINT_TO_POINTER(refused(socket(AF_INET, SOCK_STREAM, 0)));
}

static bool covers_threads(void)
{
	void *earlier_refused = NULL, *later_refused = NULL;
	pthread_barrier_t confined;
	pthread_t earlier, later;

	pthread_barrier_init(&confined, NULL, 2);
	if (pthread_create(&earlier, NULL, try_socket, &confined) || !confine_process(NULL) ||
	    pthread_create(&later, NULL, try_socket, NULL))
		return false;
	pthread_barrier_wait(&confined);
	pthread_join(earlier, &earlier_refused);
	pthread_join(later, &later_refused);
	return earlier_refused && later_refused;
}

TEST(threads_from_before_and_after_are_confined_too)
{
	assert_true(holds_in_child(covers_threads));
}

static bool records_once(const char *path)
{
	OWNED(file_rule) files = file_rule_new();
	OWNED(recording_file) file = recording_file_new(path);
	bool started = file_rule_check_output(files, FILE_RECORDED, "-o", path, NULL) &&
		       recording_file_start(file, NULL) >= 0;

	recording_file_settle(file, true);
	return started && !file_rule_check_output(files, FILE_RECORDED, "-o", path, NULL);
}

static bool records_twice(void)
{
	return confine_process(NULL) && records_once("out") && records_once("out") &&
	       g_file_test("out.old", G_FILE_TEST_EXISTS) &&
	       linkat(AT_FDCWD, "out", AT_FDCWD, "cached", 0) == 0;
}

TEST(a_confined_process_can_still_lock_and_replace_a_recording)
{
	g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
	bool recorded = chdir(folder) == 0 && holds_in_child(records_twice);

	file_remove_tree(folder);
	assert_true(recorded);
}

static bool load_read_only(void)
{
	struct sandbox_filter filter;

	sandbox_compile_read_only(&filter);
	return sandbox_load(&filter);
}

static bool load_kept_groups(void)
{
	struct sandbox_filter filter;

	sandbox_compile_kept_groups(&filter);
	return sandbox_load(&filter);
}

static bool is_read_only(long result)
{
	return result < 0 && errno == EROFS;
}

static bool reads_but_changes_nothing(void)
{
	static const int flags[] = { O_WRONLY, O_RDWR,	O_ACCMODE,
				     O_CREAT,  O_TRUNC, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC };
	bool holds = g_file_set_contents("file", "text", -1, NULL) && load_read_only();

	for (size_t i = 0; i < G_N_ELEMENTS(flags); i++)
		holds = holds && is_read_only(syscall(SYS_open, "file", flags[i], 0600)) &&
			is_read_only(syscall(SYS_openat, AT_FDCWD, "file", flags[i], 0600));
	return holds && syscall(SYS_open, "file", O_RDONLY) >= 0 &&
	       syscall(SYS_openat, AT_FDCWD, ".", O_DIRECTORY | O_CLOEXEC) >= 0 &&
	       is_read_only(unlink("file")) && is_read_only(mkdir("folder", 0700)) &&
	       is_read_only(rename("file", "other")) && is_read_only(chmod("file", 0)) &&
	       refused(syscall(SYS_openat2, AT_FDCWD, "file", NULL, 0)) &&
	       refused(syscall(SYS_faccessat2, AT_FDCWD, "file", F_OK, 0));
}

TEST(a_read_only_daemon_reads_files_and_changes_none)
{
	g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
	bool holds = chdir(folder) == 0 && holds_in_child(reads_but_changes_nothing);

	file_remove_tree(folder);
	assert_true(holds);
}

/* Without the filter, the count alone would be refused. */
static bool pretends_to_set_groups(void)
{
	return load_kept_groups() && syscall(SYS_setgroups, -1, NULL) == 0;
}

TEST(a_daemon_in_a_namespace_believes_that_it_dropped_its_groups)
{
	assert_true(holds_in_child(pretends_to_set_groups));
}

static void getpid_of_i386(void)
{
	long number = 20;

	__asm__ volatile("int $0x80" : "+a"(number) : : "r8", "r9", "r10", "r11", "memory");
}

static void getpid_of_x32(void)
{
	syscall(__X32_SYSCALL_BIT | SYS_getpid);
}

static bool load_confinement(void)
{
	return confine_process(NULL);
}

/* The signal that ends a process which makes @call under the filter of @load, if any; or 0. */
static int signal_for(bool (*load)(void), void (*call)(void))
{
	pid_t child = fork();
	int status = 0;

	if (!child) {
		prctl(PR_SET_DUMPABLE, 0);
		(void)signal(SIGSEGV, SIG_DFL);
		(void)signal(SIGSYS, SIG_DFL);
		if (!load || load())
			call();
		syscall(SYS_exit_group, 0);
	}
	waitpid(child, &status, 0);
	return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

TEST(a_call_of_another_architecture_gets_past_no_filter)
{
	bool (*const loads[])(void) = { load_confinement, load_read_only, load_kept_groups };
	/* A host kernel that runs no 32-bit programs ends the process before a filter sees it. */
	int for_i386 = signal_for(NULL, getpid_of_i386) ?: SIGSYS;

	for (size_t i = 0; i < G_N_ELEMENTS(loads); i++) {
		assert_int_equal(signal_for(loads[i], getpid_of_i386), for_i386);
		assert_int_equal(signal_for(loads[i], getpid_of_x32), SIGSYS);
	}
}

RUN_TESTS(T(programs_networks_and_the_users_shell_are_out_of_reach),
	  T(threads_from_before_and_after_are_confined_too),
	  T(a_confined_process_can_still_lock_and_replace_a_recording),
	  T(a_read_only_daemon_reads_files_and_changes_none),
	  T(a_daemon_in_a_namespace_believes_that_it_dropped_its_groups),
	  T(a_call_of_another_architecture_gets_past_no_filter))
