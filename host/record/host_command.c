#include "host/record/host_command.h"

#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "x86/owned.h"

int host_command_start(struct host_command *command, char **words, const int stream_fds[3])
{
	posix_spawn_file_actions_t streams;
	posix_spawnattr_t attributes;
	sigset_t none, all;
	int failure;

	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&streams);
	for (int fd = 0; fd < 3; fd++)
		posix_spawn_file_actions_adddup2(&streams, stream_fds[fd], fd);
	failure = posix_spawnp(&command->pid, words[0], &streams, &attributes, words, environ);
	posix_spawn_file_actions_destroy(&streams);
	posix_spawnattr_destroy(&attributes);
	if (failure)
		command->pid = 0;
	else
		command->fd = (int)syscall(SYS_pidfd_open, command->pid, 0);
	return failure;
}

bool host_command_reap(struct host_command *command, int *code)
{
	int status;

	if (!command->pid || waitpid(command->pid, &status, WNOHANG) <= 0)
		return false;
	command->pid = 0;
	*code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	return true;
}

void host_command_abandon(struct host_command *command)
{
	fd_close(&command->fd);
	if (command->pid)
		kill(command->pid, SIGTERM);
}
