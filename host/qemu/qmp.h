/* One end of QEMU's machine protocol: a JSON object on each line. */
#pragma once

#include "base/json.h"

#define QMP_SILENCE "QEMU's monitor does not answer"

struct qmp {
	int fd; /* stays the caller's */
	GString *input;
};

void qmp_init(struct qmp *qmp, int fd);
void qmp_clear(struct qmp *qmp);

/* Sends @passed_fd along, unless it is -1. */
bool qmp_send(const struct qmp *qmp, json_object *message, int passed_fd);

/* NULL once the peer has gone or has timed out; without @wait, also if no message is there. */
json_object *qmp_receive(struct qmp *qmp, bool wait);

/* A request. The pairs that follow @command, up to a NULL, are its arguments that are strings. */
G_GNUC_NULL_TERMINATED json_object *qmp_request(const char *command, ...);

/* Takes @reply over, and returns it unless it is missing or is an error. */
json_object *qmp_check_reply(json_object *reply, GError **error);

/* The whole reply to @request, which is taken over. Events are dropped. */
json_object *qmp_call(struct qmp *qmp, json_object *request, int passed_fd, GError **error);

/* Must come first on a connection to QEMU itself. */
bool qmp_greet(struct qmp *qmp);
