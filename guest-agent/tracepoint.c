/*
 * With a perf event on it, a tracepoint fills in its record and passes that to perf_tp_event(),
 * an ordinary function that the host can probe. The events only count, and nobody reads them.
 */
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "guest-agent/guest.h"

#define TRACEFS GUEST_DIRECTORY "/tracing"
#define EVENTS TRACEFS "/events/"
#define HOTPLUG_FORMAT EVENTS "cpuhp/cpuhp_exit/format" /* of TRACEPOINT_OF_HOTPLUG */
#define MAX_FILES 1048576				/* the default of fs.nr_open */

static struct message reply;

static const char *problem(const char *format, const char *name)
{
	snprintf(reply.payload, sizeof(reply.payload), format, name);
	return reply.payload;
}

/* @path is that of its format. */
static const char *enable(const char *path, bool (*listen_to)(unsigned long id))
{
	static char name[MESSAGE_MAX_PAYLOAD];
	FILE *file = fopen(path, "re");
	char *format, *id, *end;

	snprintf(name, NAME_MAX, "%s", path + strlen(EVENTS));
	name[strcspn(name, "/")] = ':';
	name[strcspn(name, "/")] = '\0';
	if (!file)
		return problem("cannot read the format of %s: %m", name);
	format = name + strlen(name) + 1;
	format[fread(format, 1, sizeof(name) - NAME_MAX - 2, file)] = '\0';
	fclose(file);
	if ((end = strstr(format, "\nprint fmt:")))
		end[1] = '\0';
	id = strstr(format, "\nID: ");
	if (!link_request(MESSAGE_TRACEPOINT, name, strlen(name) + 1 + strlen(format), &reply))
		return reply.payload;
	if (!id || !listen_to(strtoul(id + strlen("\nID: "), NULL, 10)))
		return problem("cannot switch on the tracepoint %s: %m", name);
	return NULL;
}

/* @given is [MODULE:]SUBSYSTEM:NAME. A subsystem that is missing may be a module of its name. */
static const char *enable_all(const char *given)
{
	char words[3][NAME_MAX + 1] = { "" }, pattern[PATH_MAX];
	int count = sscanf(given, "%255[^:]:%255[^:]:%255s", words[0], words[1], words[2]);
	const char *failure = NULL;
	glob_t found;

	if (count < 2)
		return problem("'%s' is not the name of a tracepoint", given);
	snprintf(pattern, sizeof(pattern), EVENTS "%s/%s/format", words[count - 2],
		 words[count - 1]);
	if (glob(pattern, 0, NULL, &found) != 0) {
		modprobe_quietly(words[0]);
		if (glob(pattern, 0, NULL, &found) != 0)
			return problem(
				"there is no tracepoint '%s'\n'tprof-vm list --kernel IMAGE' "
				"shows the kernel's. That of a module is MODULE:SUBSYSTEM:NAME, "
				"and --modules DIR says where the module is.",
				given);
	}
	/* What the tracers themselves write has a format too. */
	for (size_t i = 0; !failure && i < found.gl_pathc; i++)
		if (strncmp(found.gl_pathv[i], EVENTS "ftrace/", strlen(EVENTS "ftrace/")) != 0)
			failure = enable(found.gl_pathv[i], listeners_add);
	globfree(&found);
	return failure;
}

static const char *enable_job(const struct job *job)
{
	const char *failure = NULL;

	mkdir(TRACEFS, 0700);
	if (mount("tracefs", TRACEFS, "tracefs", 0, NULL) < 0)
		return problem("cannot mount %s: %m\nTracepoints need CONFIG_EVENT_TRACING.",
			       "tracefs");
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ MAX_FILES, MAX_FILES });
	for (const char *name = NULL; !failure && (name = job_next(job, JOB_TRACEPOINT, name));)
		failure = enable_all(name);
	if (!failure && access(HOTPLUG_FORMAT, R_OK) == 0)
		failure = enable(HOTPLUG_FORMAT, listeners_add_hotplug);
	umount(TRACEFS);
	if (!failure && !link_request(MESSAGE_TRACEPOINT, NULL, 0, &reply))
		return reply.payload;
	return failure;
}

/* Writes what went wrong, if anything, to @report. */
static _Noreturn void hold_events(const struct job *job, int link, int report)
{
	const char *failure;

	prctl(PR_SET_NAME, TRACEPOINT_TASK_NAME);
	link_hold(link);
	failure = enable_job(job) ?: "";
	fd_write_all(report, failure, strnlen(failure, PIPE_BUF - 1) + 1);
	close(link);
	listeners_keep();
}

/* The events have a process of their own, since a root disk's init takes the place of this one. */
const char *tracepoints_enable(const struct job *job, int link)
{
	int ends[2];
	ssize_t size;
	pid_t child;

	if (!job_next(job, JOB_TRACEPOINT, NULL))
		return NULL;
	if (pipe2(ends, O_CLOEXEC) < 0 || (child = fork()) < 0)
		return problem("cannot %s: %m", "start a process for the tracepoints");
	if (!child)
		hold_events(job, link, ends[1]);
	close(ends[1]);
	size = read(ends[0], reply.payload, PIPE_BUF);
	close(ends[0]);
	if (size <= 0)
		return "the process for the tracepoints has died";
	return reply.payload[0] ? reply.payload : NULL;
}
