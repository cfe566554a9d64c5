/* A QEMU that was started by hand. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"
#include "base/owned.h"
#include "host/helpers/guardian/monitor.h"

#define GREETING_TIMEOUT_S 3
#define ANSWER_TIMEOUT_S 50

struct qmp_monitor {
	struct monitor monitor;
	struct qmp qmp;
};

static struct qmp *qmp_of(struct monitor *monitor)
{
	return &((struct qmp_monitor *)monitor)->qmp;
}

static json_object *call(struct monitor *monitor, json_object *request, int passed_fd,
			 GError **error)
{
	return qmp_call(qmp_of(monitor), request, passed_fd, error);
}

/* QEMU reports each stop, and would queue the news without end if nobody read it. */
static bool drain(struct monitor *monitor)
{
	char byte;

	for (json_object *event; (event = qmp_receive(qmp_of(monitor), false));)
		json_object_put(event);
	return recv(monitor->event_fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) != 0;
}

static void close_monitor(struct monitor *monitor)
{
	qmp_clear(qmp_of(monitor));
	fd_close(&monitor->event_fd);
	g_free(monitor->name);
	g_free(monitor);
}

static void set_timeout(int fd, time_t seconds)
{
	const struct timeval timeout = { .tv_sec = seconds };

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
}

struct monitor *monitor_open_qmp(const char *path, GError **error)
{
	OWNED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct qmp_monitor *opened;

	set_timeout(fd, GREETING_TIMEOUT_S);
	errno = ENAMETOOLONG;
	if (g_strlcpy(address.sun_path, path, sizeof(address.sun_path)) >=
		    sizeof(address.sun_path) ||
	    connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		return fail_null(
			error,
			"cannot connect to '%s': %s\n"
			"Start QEMU with '-qmp unix:PATH,server=on,wait=off', as the same user.",
			path, g_strerror(errno));
	opened = g_new0(struct qmp_monitor, 1);
	opened->monitor = (struct monitor){
		.name = g_strconcat(MONITOR_QMP_PREFIX, path, NULL),
		.event_fd = fd_steal(&fd),
		.call = call,
		.close = close_monitor,
		.drain = drain,
	};
	qmp_init(&opened->qmp, opened->monitor.event_fd);
	if (qmp_greet(&opened->qmp)) {
		set_timeout(opened->monitor.event_fd, ANSWER_TIMEOUT_S);
		return &opened->monitor;
	}
	close_monitor(&opened->monitor);
	return fail_null(
		error,
		"no QMP greeting came from '%s': it is no QMP socket, or has another client\n"
		"Give QEMU a -qmp socket for tprof-vm alone.",
		path);
}
