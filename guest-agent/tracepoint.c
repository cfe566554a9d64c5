/*
 * A tracepoint does nothing until it has a listener, and with one it calls that directly. With two
 * it calls its iterator, which is an ordinary function that the host can probe.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-agent/guest.h"

#define TRACEFS GUEST_DIRECTORY "/tracing"

static bool set(int instance, const char *file, const char *value)
{
	char path[320];
	bool written;
	int fd;

	snprintf(path, sizeof(path), TRACEFS "/instances/tprof-%d", instance);
	mkdir(path, 0700);
	snprintf(path, sizeof(path), TRACEFS "/instances/tprof-%d/%s", instance, file);
	fd = open(path, O_WRONLY | O_CLOEXEC);
	written = fd >= 0 && write(fd, value, 1) == 1;
	if (fd >= 0)
		close(fd);
	return written;
}

const char *tracepoints_enable(const struct job *job)
{
	static char problem[320];
	char file[256];

	if (!job_next(job, JOB_TRACEPOINT, NULL))
		return NULL;
	mkdir(TRACEFS, 0700);
	mount("tracefs", TRACEFS, "tracefs", 0, NULL);
	for (const char *name = NULL; (name = job_next(job, JOB_TRACEPOINT, name));) {
		snprintf(file, sizeof(file), "events/%s/enable", name);
		for (int instance = 0; instance < 2; instance++) {
			if (set(instance, "tracing_on", "0") && set(instance, file, "1"))
				continue;
			snprintf(problem, sizeof(problem), "cannot switch on the tracepoint %s: %m",
				 name);
			return problem;
		}
	}
	umount(TRACEFS);
	return NULL;
}
