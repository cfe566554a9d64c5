/* A checksum of all that a boot takes from the host, by which two boots are known to be alike. */
#pragma once

#include "host/launch/launch.h"

/* Changes whenever the file does, without reading it. @path may be NULL. */
void fingerprint_add_file(GChecksum *sum, const char *path);

/* Fails for a boot that cannot be prepared, or whose guest can read what no checksum covers. */
bool fingerprint_add_boot(GChecksum *sum, const char *image, const struct launch_options *options,
			  GError **error);
