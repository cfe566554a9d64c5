/* The built-in init: sets the guest up, runs the job's command, and waits to be switched off. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "guest-agent/guest.h"

/* A virtio console can be opened only once its driver has heard from the host. */
static int open_link(const struct job *job)
{
	for (int tries = 0; job_next(job, JOB_VIRTIO_CONSOLE, NULL) && tries < 500; tries++) {
		int fd = link_open(LINK_VIRTIO);

		if (fd >= 0)
			return fd;
		usleep(10000);
	}
	return link_open(LINK_SERIAL);
}

int init_main(void)
{
	static struct message reply;
	const char *failure;
	struct job job;
	int link;

	/* Init's exit is a panic, which shows the host what was printed here. */
	if (!job_read(&job)) {
		perror("tprof-vm init: " GUEST_JOB);
		return 1;
	}
	signal(SIGPIPE, SIG_IGN);
	failure = setup_early(&job);
	link = failure ? link_open(LINK_SERIAL) : open_link(&job);
	if (link < 0) {
		perror("tprof-vm init: the kernel needs CONFIG_SERIAL_8250 with two "
		       "ports: " LINK_SERIAL);
		return 1;
	}
	if (!link_call(MESSAGE_HELLO, NULL, 0, &reply) &&
	    (!link_send(link, MESSAGE_HELLO, NULL, 0) || !link_receive(link, &reply)))
		return 1;
	failure = failure ?: tracepoints_enable(&job, link);
	if (!failure)
		failure = job_next(&job, JOB_ROOT_DISK, NULL) ? setup_root_disk(&job) :
								setup_files(&job);
	if (failure)
		link_send(link, MESSAGE_FAILED, failure, strlen(failure));
	else
		command_run(&job, link);
	for (;;)
		pause();
}
