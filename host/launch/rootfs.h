/* What the built-in initramfs holds, and the job that its init is given. */
#pragma once

#include "guest-agent/protocol.h"
#include "host/launch/launch.h"

void rootfs_add_job(struct launch *launch, enum job_key key, const char *value);

/* Completes the job, and sets the machine's initrd. @drivers are the modules to load first. */
bool rootfs_build(struct launch *launch, const struct launch_options *options,
		  const GPtrArray *drivers, GError **error);
