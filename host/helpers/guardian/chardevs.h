/* What QEMU's list of chardevs tells. @list is its answer to query-chardev. */
#pragma once

#include "host/helpers/guardian/monitor.h"

/* What @label is connected to, or NULL if there is no such chardev. */
const char *chardevs_find(json_object *list, const char *label);

/* Fails if a gdb stub may be on a chardev of the user's own. */
bool chardevs_check_no_stub(struct monitor *monitor, json_object *list, GError **error);

/* Where a monitor's socket lies, or NULL. */
char *chardevs_monitor_folder(struct monitor *monitor);
