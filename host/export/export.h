/* The formats that other tools read. Adding one is a new file, and a row in export.c. */
#pragma once

#include "host/profile/profile.h"

struct export_format {
	const char *name;
	const char *description;
	void (*write)(GString *out, const struct profile *profile);
};

const struct export_format *export_find(const char *name, GError **error);

void export_folded(GString *out, const struct profile *profile);
