/* What the QEMU on PATH can do for us. The first call starts it once, with the plugin. */
#pragma once

#include "base/error.h"
#include "host/helpers/plugin/shared.h"

#define QEMU_PROGRAM "qemu-system-x86_64"

struct qemu_trial {
	char *program;
	int plugin_version;
	struct tcg_findings found;
	char *unsupported; /* why the plugin does not work at all; else NULL */
};

const struct qemu_trial *qemu_trial(GError **error);
