/* The virtiofsd behind one shared folder. It needs no root. */
#pragma once

#include "base/child.h"

/* Starts one of each kind. Returns the daemon's path, which the caller frees, if both answer. */
char *virtiofsd_try(GError **error);

/*
 * Returns a socket that is connected to the daemon, or -1. With @read_only it is the host that
 * refuses writes, whatever the guest mounts.
 */
int virtiofsd_start(struct child *child, const char *directory, bool read_only, GError **error);
