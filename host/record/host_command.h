/* A command that runs on the host, and for as long as which an attached guest is watched. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct host_command {
	pid_t pid; /* 0 unless it is running */
	int fd;	   /* readable once it ends; -1 where the host has no pidfds */
};

/* Returns 0, or why it cannot be run, as an errno. */
int host_command_start(struct host_command *command, char **words, const int stream_fds[3]);

/* True once, after it has ended. @code is what a shell would give. */
bool host_command_reap(struct host_command *command, int *code);

/* Asks it to end, and does not wait. */
void host_command_abandon(struct host_command *command);
