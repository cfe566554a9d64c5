/* A client for QEMU's machine protocol. */
#pragma once

#include <stdio.h>

#include "host/profile/info.h"

struct qmp {
	FILE *input;
	int fd;
};

/* @fd stays the caller's. */
bool qmp_open(struct qmp *qmp, int fd);
void qmp_close(struct qmp *qmp);

/* The whole reply to a command without arguments, or NULL if it failed. Events are dropped. */
json_object *qmp_execute(struct qmp *qmp, const char *command);
