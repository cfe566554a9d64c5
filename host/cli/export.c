#include "host/export/export.h"

#include <stdio.h>
#include <sys/stat.h>

#include "host/cli/destination.h"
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
			return fail(error, "'%s' would overwrite the recording\nName another file.",
				    output);
	}
	return true;
}

struct export_arguments {
	char *format, *output, *map;
};

static bool check_arguments(const struct view *view, const struct export_format *format,
			    const struct export_arguments *given, GError **error)
{
	if (given->map && format->write != export_readprofile && format->write != export_gmon)
		return fail(error, "--map-out goes with --format readprofile or gmon");
	if (given->map && strcmp(given->map, given->output ?: "-") == 0)
		return fail(error, "--map-out and the profile itself would go to the same place");
	if (format->binary && !given->output && isatty(STDOUT_FILENO))
		return fail(error, "the format '%s' is not text\nName a file with -o.",
			    format->name);
	return check_output(view, given->output, error) && check_output(view, given->map, error);
}

static bool drain(const struct export_job *job, GError **error)
{
	bool written = destination_write(job->destination, job->out, error);

	g_string_truncate(job->out, 0);
	return written;
}

static bool write_export(struct view *view, const struct export_format *format,
			 const struct export_arguments *given, GError **error)
{
	OWNED(profile) profile = view_profile(view, error);
	g_autoptr(GPtrArray) notices = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GString) header = g_string_new(NULL);
	g_autoptr(GString) notes = g_string_new(NULL);
	g_autoptr(GString) out = g_string_new(NULL);
	g_autoptr(GString) map = given->map ? g_string_new(NULL) : NULL;
	OWNED(destination) destination = destination_new(given->output);

	if (!profile)
		return false;
	report_header(header, profile);
	report_notes(notes, profile);
	/* Not every format has room to say what made it. */
	fputs(header->str, stderr);
	if (!format->write(&(struct export_job){ profile, view->recordings, &view->options,
						 header->str, notes->str, out, map, notices, drain,
						 destination },
			   error))
		return false;
	cli_say_all(notices);
	return (!map || cli_write(map, given->map, error)) &&
	       destination_finish(destination, out, error);
}

static int run(const struct cli_command *command, char ***arguments)
{
	struct export_arguments given = { 0 };
	const GOptionEntry entries[] = {
		OPTION_TEXT("format", 'f', &given.format, "NAME",
			    "html, svg, folded, pprof, speedscope, perf-script, gmon, readprofile "
			    "or tprof"),
		OPTION_TEXT("output", 'o', &given.output, "FILE",
			    "Write to FILE, not to standard output"),
		OPTION_TEXT("map-out", 0, &given.map, "FILE",
			    "For readprofile and gmon: write the matching map to FILE"),
		G_OPTION_ENTRY_NULL,
	};
	const struct export_format *format;
	OWNED(view) view = view_new();
	g_autoptr(GError) error = NULL;

	if (cli_parse(command, entries, view->entries, arguments, &error) &&
	    (format = export_find(given.format, &error)) && view_open(view, *arguments, &error) &&
	    check_arguments(view, format, &given, &error))
		write_export(view, format, &given, &error);
	cli_free_options(entries);
	return cli_finish(error);
}

const struct cli_command cli_export = { "export", "--format NAME [FILE...]",
					"Convert recordings for other tools", run };
