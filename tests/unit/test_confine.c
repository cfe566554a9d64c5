#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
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

RUN_TESTS(T(programs_networks_and_the_users_shell_are_out_of_reach),
	  T(threads_from_before_and_after_are_confined_too),
	  T(a_confined_process_can_still_lock_and_replace_a_recording))
