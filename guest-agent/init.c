/* The built-in init: sets the guest up, runs the job's command, and waits to be switched off. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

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

/* Without a console the kernel leaves descriptors 0 to 2 closed, and our pipes would get them. */
static void open_standard_streams(void)
{
	int fd;

	do
		fd = open("/dev/null", O_RDWR);
	while (fd >= 0 && fd <= STDERR_FILENO);
	fd_close(&fd);
}

static int report_no_link(void)
{
	static const char text[] = "the kernel has no " LINK_SERIAL
				   ": 8250.nr_uarts or CONFIG_SERIAL_8250_NR_UARTS is "
				   "less than 2\nLeave 8250.nr_uarts out of --append, or build it "
				   "with a higher number.";

	if (link_send_by_port(MESSAGE_FAILED, text, strlen(text)))
		pause();
	fprintf(stderr, "tprof-vm init: %s\n", text);
	return 1;
}

int init_main(void)
{
	static struct message reply;
	const char *failure;
	struct job job;
	int link;

	open_standard_streams();
	/* Init's exit is a panic, which shows the host what was printed here. */
	if (!job_read(&job)) {
		perror("tprof-vm init: " GUEST_JOB);
		return 1;
	}
	signal(SIGPIPE, SIG_IGN);
	failure = setup_early(&job);
	link = failure ? link_open(LINK_SERIAL) : open_link(&job);
	if (link < 0)
		return report_no_link();
	if (!link_call(MESSAGE_HELLO, NULL, 0, &reply) &&
	    (!link_send(link, MESSAGE_HELLO, NULL, 0) || !link_receive(link, &reply)))
		return 1;
	failure = failure ?: tracepoints_enable(&job, link);
	if (!failure)
		failure = job_next(&job, JOB_ROOT_DISK, NULL) ? setup_root_disk(&job) :
								setup_files(&job);
	failure = failure ?: command_run(&job, link);
	if (failure)
		link_send(link, MESSAGE_FAILED, failure, strlen(failure));
	for (;;)
		pause();
}
