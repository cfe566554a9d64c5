#include "base/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/file.h"
#include "base/owned.h"
#include "base/text.h"

#define FIRST_PASSED_FD 3
#define GRACE_MS 2000
#define ANSWER_TIMEOUT_S 60

void child_init(struct child *child, const char *program)
{
	*child = (struct child){
		.stream_fds = { -1, -1, -1 },
		.log_fd = -1,
		.arguments = g_ptr_array_new_with_free_func(g_free),
		.passed_fds = g_array_new(false, false, sizeof(int)),
		.own_fds = g_array_new(false, false, sizeof(int)),
	};
	g_array_set_clear_func(child->own_fds, (GDestroyNotify)fd_close);
	child_add(child, "%s", program);
}

void child_init_helper(struct child *child, enum child_kind kind, const char *name,
		       struct bytes program)
{
	child_init(child, name);
	child->kind = kind;
	child->embedded = program;
}

void child_add(struct child *child, const char *format, ...)
{
	g_ptr_array_add(child->arguments, TEXT_OF_ARGUMENTS(format));
}

void child_add_all(struct child *child, char *const *words)
{
	for (; *words; words++)
		child_add(child, "%s", *words);
}

int child_pass(struct child *child, int fd)
{
	g_array_append_val(child->passed_fds, fd);
	return FIRST_PASSED_FD + (int)child->passed_fds->len - 1;
}

static GError **first_failure(struct child *child)
{
	return child->failure ? NULL : &child->failure;
}

static int pass_own(struct child *child, int fd)
{
	g_array_append_val(child->own_fds, fd);
	return child_pass(child, fd);
}

int child_pass_file(struct child *child, const char *name, struct bytes contents)
{
	return pass_own(child, file_in_memory(name, contents, first_failure(child)));
}

int child_pass_socket(struct child *child, int type)
{
	int ends[2] = { -1, -1 };

	if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) < 0)
		(void)fail(first_failure(child), "cannot make a socket: %s", g_strerror(errno));
	else if (type == SOCK_STREAM)
		child_limit_wait(ends[0]);
	pass_own(child, ends[1]);
	return ends[0];
}

void *child_pass_memory(struct child *child, const char *name, size_t size)
{
	g_autofree uint8_t *zeroes = g_malloc0(size);
	int fd = file_in_memory(name, (struct bytes){ zeroes, size }, first_failure(child));
	void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	pass_own(child, fd);
	if (mapping != MAP_FAILED)
		return mapping;
	return fail_null(first_failure(child), "cannot share memory with the %s: %s",
			 (char *)child->arguments->pdata[0], g_strerror(errno));
}

struct setup {
	enum child_kind kind;
	pid_t parent;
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

		fd_write_all(STDERR_FILENO, failure, strlen(failure));
		fd_write_all(STDERR_FILENO, reason, strlen(reason));
		_exit(1);
	}
	if (setup->kind != CHILD_COMMAND)
		setsid();
	/* tprof-vm ignores these signals and blocks others, and the child would inherit both. */
	(void)signal(SIGPIPE, SIG_DFL);
	(void)signal(SIGXFSZ, SIG_DFL);
	(void)signal(SIGTTIN, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (setup->kind != CHILD_GUARDIAN &&
	    (prctl(PR_SET_PDEATHSIG, setup->kind == CHILD_HELPER ? SIGKILL : SIGTERM) < 0 ||
	     getppid() != setup->parent))
		_exit(1);
}

/* GLib would close a stream that is redirected to itself, so that case is given as -1. */
static int output_fd(const struct child *child, int stream)
{
	int fd = child->stream_fds[stream];

	return fd == stream ? -1 : fd < 0 ? child->log_fd : fd;
}

static bool spawn(struct child *child, struct setup *setup, GError **error)
{
	g_autofree int *numbers = g_new(int, child->passed_fds->len + 1);
	int input_fd = child->stream_fds[STDIN_FILENO];

	for (guint i = 0; i < child->passed_fds->len; i++)
		numbers[i] = FIRST_PASSED_FD + (int)i;
	g_ptr_array_add(child->arguments, NULL);
	child->log_fd = file_in_memory("child-log", (struct bytes){ 0 }, error);
	return child->log_fd >= 0 &&
	       g_spawn_async_with_pipes_and_fds(
		       NULL, (const char *const *)child->arguments->pdata, NULL,
		       G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CLOEXEC_PIPES | G_SPAWN_SEARCH_PATH |
			       (input_fd == STDIN_FILENO ? G_SPAWN_CHILD_INHERITS_STDIN : 0),
		       set_up, setup, input_fd == STDIN_FILENO ? -1 : input_fd,
		       output_fd(child, STDOUT_FILENO), output_fd(child, STDERR_FILENO),
		       (const int *)child->passed_fds->data, numbers, child->passed_fds->len,
		       &child->pid, NULL, NULL, NULL, error);
}

bool child_spawn(struct child *child, const char *(*prepare)(const void *context),
		 const void *context, GError **error)
{
	bool spawned;

	/* A helper's own file is passed last, so that the others get the numbers it expects. */
	if (child->embedded.size) {
		g_autofree char *name = child->arguments->pdata[0];

		child->arguments->pdata[0] = g_strdup_printf(
			"/proc/self/fd/%d", child_pass_file(child, name, child->embedded));
	}
	spawned = child->failure ?
			  fail(error, "%s", child->failure->message) :
			  spawn(child, &(struct setup){ child->kind, getpid(), prepare, context },
				error);
	g_array_set_size(child->own_fds, 0);
	return spawned;
}

int child_wait(struct child *child)
{
	int status = -1;

	if (child->pid)
		TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0));
	if (child->pid && WIFSIGNALED(status))
		child->killer = WTERMSIG(status);
	child->pid = 0;
	return status;
}

int child_run(struct child *child, GError **error)
{
	return child_spawn(child, NULL, NULL, error) ? child_wait(child) : -1;
}

char *child_output(const char *program, const char *first, const char *second, GError **error)
{
	OWNED_FD output = file_in_memory("child-output", (struct bytes){ 0 }, error);
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", output), *words = NULL;
	OWNED_CHILD child;
	char *text = NULL;
	int status;

	child_init(&child, program);
	child_add_all(&child, (char *[]){ (char *)first, (char *)second, NULL });
	child.stream_fds[STDOUT_FILENO] = output;
	status = output < 0 ? -1 : child_run(&child, error);
	if (status == 0)
		g_file_get_contents(path, &text, NULL, error);
	if (status <= 0)
		return text;
	words = child_last_words(&child);
	return fail_null(error, "%s", words);
}

void child_limit_wait(int fd)
{
	const struct timeval timeout = { .tv_sec = ANSWER_TIMEOUT_S };

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
}

bool child_listen(int *listener, int *connection, GError **error)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	socklen_t size = sizeof(address);

	*listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	*connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	return (*listener >= 0 && *connection >= 0 &&
		bind(*listener, (struct sockaddr *)&address, sizeof(address.sun_family)) == 0 &&
		listen(*listener, 0) == 0 &&
		getsockname(*listener, (struct sockaddr *)&address, &size) == 0 &&
		connect(*connection, (struct sockaddr *)&address, size) == 0 &&
		fcntl(*connection, F_SETFL, 0) == 0) ||
	       fail(error, "cannot make a socket: %s", g_strerror(errno));
}

/* The child's exit status, without reaping it. All zero while it runs. */
static siginfo_t peek(const struct child *child)
{
	siginfo_t status = { 0 };

	if (!child->pid ||
	    waitid(P_PID, (id_t)child->pid, &status, WEXITED | WNOHANG | WNOWAIT) < 0)
		status.si_pid = -1;
	return status;
}

bool child_has_ended(const struct child *child)
{
	return peek(child).si_pid;
}

bool child_has_succeeded(const struct child *child)
{
	siginfo_t status = peek(child);

	return status.si_code == CLD_EXITED && !status.si_status;
}

static char *last_line(const struct child *child)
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

static int find_killer(const struct child *child)
{
	siginfo_t status = peek(child);

	return status.si_code == CLD_KILLED || status.si_code == CLD_DUMPED ? status.si_status :
									      child->killer;
}

char *child_last_words(const struct child *child)
{
	int killer = find_killer(child);
	g_autofree char *line = last_line(child);

	if (!killer)
		return g_steal_pointer(&line);
	/* After any other signal, its last line has nothing to do with its end. */
	if (killer == SIGABRT)
		return g_strconcat("it was killed by SIGABRT: ", line, NULL);
	if (!sigabbrev_np(killer))
		return g_strdup_printf("it was killed by signal %d", killer);
	return g_strconcat("it was killed by SIG", sigabbrev_np(killer), NULL);
}

int child_stop(struct child *child)
{
	int status = 0;

	if (!child->pid)
		return status;
	child->killer = find_killer(child);
	kill(child->pid, SIGTERM);
	for (int waited = 0; waited < GRACE_MS && !child_has_ended(child); waited++)
		g_usleep(1000);
	/* It may have been dying of another signal already: its sockets close before it ends. */
	if (find_killer(child) != SIGTERM)
		child->killer = find_killer(child);
	/* Its own children too. It is not reaped yet, so no other group can have its id. */
	if (child->kind == CHILD_HELPER)
		kill(-child->pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(child->pid, &status, child->kind == CHILD_HELPER ? 0 : WNOHANG));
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
	g_clear_pointer(&child->own_fds, g_array_unref);
	g_clear_error(&child->failure);
}
