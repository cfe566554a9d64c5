#include "host/target/qmp.h"

#include <fcntl.h>
#include <sys/socket.h>

bool qmp_open(struct qmp *qmp, int fd)
{
	g_autoptr(json_object) reply = NULL;

	qmp->fd = fd;
	qmp->input = fdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "r");
	if (qmp->input)
		reply = qmp_execute(qmp, "qmp_capabilities");
	return reply;
}

void qmp_close(struct qmp *qmp)
{
	if (qmp->input)
		fclose(g_steal_pointer(&qmp->input));
}

static json_object *qmp_read(struct qmp *qmp)
{
	g_autofree char *line = NULL;
	size_t capacity = 0;

	return getline(&line, &capacity, qmp->input) > 0 ? json_tokener_parse(line) : NULL;
}

json_object *qmp_execute(struct qmp *qmp, const char *command)
{
	g_autofree char *request = g_strdup_printf("{\"execute\": \"%s\"}\n", command);

	if (send(qmp->fd, request, strlen(request), MSG_NOSIGNAL) < 0)
		return NULL;
	for (;;) {
		g_autoptr(json_object) message = qmp_read(qmp);

		if (!message || info_get(message, "/error"))
			return NULL;
		if (info_get(message, "/return"))
			return g_steal_pointer(&message);
	}
}
