#include "host/target/child.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "host/profile/text.h"
#include "symbols/file.h"
#include "x86/error.h"
#include "x86/owned.h"

#define FIRST_PASSED_FD 3
#define GRACE_MS 2000
#define ANSWER_TIMEOUT_S 60

void child_init(struct child *child, const char *program)
{
	*child = (struct child){
		.log_fd = -1,
		.arguments = g_ptr_array_new_with_free_func(g_free),
		.passed_fds = g_array_new(false, false, sizeof(int)),
	};
	child_add(child, "%s", program);
}

void child_add(struct child *child, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	g_ptr_array_add(child->arguments, g_strdup_vprintf(format, arguments));
	va_end(arguments);
}

int child_pass(struct child *child, int fd)
{
	g_array_append_val(child->passed_fds, fd);
	return FIRST_PASSED_FD + (int)child->passed_fds->len - 1;
}

struct setup {
	pid_t parent; /* 0 if the child may outlive it */
	const char *(*prepare)(const void *context);
	const void *context;
};

/* Between fork and exec, so only async-signal-safe calls. */
static void set_up(void *argument)
{
	const struct setup *setup = argument;
	const char *failure = setup->prepare ? setup->prepare(setup->context) : NULL;
	sigset_t none;

	if (failure) {
		const char *reason = strerrordesc_np(errno);

		file_write_all(STDERR_FILENO, failure, strlen(failure));
		file_write_all(STDERR_FILENO, reason, strlen(reason));
		_exit(1);
	}
	/* Out of the terminal's reach, so that Ctrl-C is ours to handle. */
	setsid();
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (setup->parent && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != setup->parent))
		_exit(1);
}

bool child_spawn(struct child *child, const char *(*prepare)(const void *context),
		 const void *context, GError **error)
{
	g_autofree int *numbers = g_new(int, child->passed_fds->len + 1);
	struct setup setup = { child->outlives_us ? 0 : getpid(), prepare, context };

	for (guint i = 0; i < child->passed_fds->len; i++)
		numbers[i] = FIRST_PASSED_FD + (int)i;
	g_ptr_array_add(child->arguments, NULL);
	child->log_fd = file_in_memory("child-log", (struct bytes){ 0 }, error);
	return child->log_fd >= 0 &&
	       g_spawn_async_with_pipes_and_fds(
		       NULL, (const char *const *)child->arguments->pdata, NULL,
		       G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CLOEXEC_PIPES, set_up, &setup, -1,
		       child->log_fd, child->log_fd, (const int *)child->passed_fds->data, numbers,
		       child->passed_fds->len, &child->pid, NULL, NULL, NULL, error);
}

bool child_connect(int *ours, int *theirs, GError **error)
{
	const struct timeval timeout = { .tv_sec = ANSWER_TIMEOUT_S };
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail(error, "cannot make a socket: %s", g_strerror(errno));
	setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	*ours = ends[0];
	*theirs = ends[1];
	return true;
}

bool child_has_ended(const struct child *child)
{
	siginfo_t status = { 0 };

	return !child->pid ||
	       waitid(P_PID, (id_t)child->pid, &status, WEXITED | WNOHANG | WNOWAIT) < 0 ||
	       status.si_pid;
}

char *child_last_words(const struct child *child)
{
	off_t end = lseek(child->log_fd, 0, SEEK_END);
	char tail[512] = "";
	const char *line;

	if (pread(child->log_fd, tail, sizeof(tail) - 1, MAX(end - (off_t)sizeof(tail) + 1, 0)) <=
	    0)
		return g_strdup("it gave no reason");
	line = strrchr(g_strchomp(tail), '\n');
	return text_escape(line ? line + 1 : tail);
}

int child_stop(struct child *child)
{
	int status = 0;

	if (!child->pid)
		return status;
	kill(child->pid, SIGTERM);
	for (int waited = 0; waited < GRACE_MS && !child_has_ended(child); waited++)
		g_usleep(1000);
	/* It leads a process group, and is not reaped yet, so the number is still its own. */
	if (!child->outlives_us)
		kill(-child->pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(child->pid, &status, child->outlives_us ? WNOHANG : 0));
	child->pid = 0;
	return status;
}

void child_clear(struct child *child)
{
	if (!child->arguments)
		return;
	child_stop(child);
	fd_close(&child->log_fd);
	g_clear_pointer(&child->arguments, g_ptr_array_unref);
	g_clear_pointer(&child->passed_fds, g_array_unref);
}
