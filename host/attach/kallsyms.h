/* The guest's own /proc/kallsyms, for a kernel whose tables the host cannot read. */
#pragma once

#include "host/attach/domain.h"

char *kallsyms_from_qemu_agent(struct domain *domain, GError **error);

/* @fd is connected to the second serial port, on which tprof-agent talks. */
char *kallsyms_from_agent(int fd, GError **error);
