#include "host/export/export.h"

#include <stdio.h>
#include <sys/stat.h>

#include "host/cli/view.h"
#include "host/report/report.h"
#include "x86/error.h"

static bool check_output(const struct view *view, const char *output, GError **error)
{
	struct stat target, source;

	for (guint i = 0; output && stat(output, &target) == 0 && i < view->recordings->len; i++) {
		const struct recording *recording = view->recordings->pdata[i];

		if (stat(recording->path, &source) == 0 && source.st_dev == target.st_dev &&
		    source.st_ino == target.st_ino)
			return fail(error,
				    "-o '%s' would overwrite the recording\nName another file.",
				    output);
	}
	return true;
}

static bool write_export(struct view *view, const struct export_format *format, const char *output,
			 GError **error)
{
	OWNED(profile) profile = view_profile(view, error);
	g_autoptr(GString) header = g_string_new(NULL);
	g_autoptr(GString) out = g_string_new(NULL);

	if (!profile)
		return false;
	/* Not every format has room to say what made it. */
	report_header(header, profile);
	fputs(header->str, stderr);
	format->write(out, profile);
	return cli_write(out, output, error);
}

static int run(const struct cli_command *command, char ***arguments)
{
	char *format_name = NULL, *output = NULL;
	const GOptionEntry entries[] = {
		OPTION_TEXT("format", 'f', &format_name, "NAME", "The format: folded"),
		OPTION_TEXT("output", 'o', &output, "FILE",
			    "Write to FILE, not to standard output"),
		G_OPTION_ENTRY_NULL,
	};
	const struct export_format *format;
	OWNED(view) view = view_new();
	g_autoptr(GError) error = NULL;

	if (cli_parse(command, entries, view->entries, arguments, &error) &&
	    (format = export_find(format_name, &error)) && view_open(view, *arguments, &error) &&
	    check_output(view, output, &error))
		write_export(view, format, output, &error);
	cli_free_options(entries);
	return cli_finish(error);
}

const struct cli_command cli_export = { "export", "--format NAME [FILE...]",
					"Convert recordings for other tools", run };
