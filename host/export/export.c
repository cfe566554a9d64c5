#include "host/export/export.h"

#include "x86/error.h"

static const struct export_format formats[] = {
	{ "folded", "one line for each stack, for flame graph tools", export_folded },
};

const struct export_format *export_find(const char *name, GError **error)
{
	g_autoptr(GString) known = g_string_new(NULL);

	for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
		if (g_strcmp0(name, formats[i].name) == 0)
			return &formats[i];
		g_string_append_printf(known, "\n--format %s: %s", formats[i].name,
				       formats[i].description);
	}
	if (!name)
		return fail_null(error, "export needs a format%s", known->str);
	return fail_null(error, "unknown format '%s'%s", name, known->str);
}
