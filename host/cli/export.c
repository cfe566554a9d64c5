#include "host/export/export.h"

#include <stdio.h>

#include "base/error.h"
#include "host/cli/page.h"
#include "host/report/report.h"

struct export_arguments {
	char *format, *output, *map, *source;
	gboolean with_source, full;
};

static bool check_arguments(const struct view *view, const struct export_format *format,
			    const struct export_arguments *given, GError **error)
{
	OWNED(file_rule) files = view_files(view);

	if (given->map && format->write != export_readprofile && format->write != export_gmon)
		return fail(error, "--map-out goes with --format readprofile or gmon");
	if ((given->with_source || given->source) && format->write != export_html)
		return fail(error, "--with-source and --source go with --format html");
	if (given->full && format->write != export_pprof)
		return fail(error, "--full goes with --format pprof");
	if (given->source && !g_file_test(given->source, G_FILE_TEST_IS_DIR))
		return fail(error, "--source '%s' is not a folder", given->source);
	if (given->map && strcmp(given->map, given->output ?: "-") == 0)
		return fail(error, "--map-out and the profile itself would go to the same place");
	if (format->binary && !given->output && isatty(STDOUT_FILENO))
		return fail(error, "the format '%s' is not text\nName a file with -o.",
			    format->name);
	return file_rule_add_output(files, FILE_WRITTEN, given->output ? "-o" : "standard output",
				    given->output ?: "-", error) &&
	       file_rule_add_output(files, FILE_WRITTEN, "--map-out", given->map, error);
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
	bool with_source = given->with_source || given->source;
	OWNED(page_extras) extras = NULL;

	if (!profile)
		return false;
	if (format->write == export_html)
		extras = page_extras_new(view, with_source, given->source);
	report_header(header, profile);
	selection_describe(&view->options.selection, header);
	report_notes(notes, profile);
	/* Not every format has room to say what made it. */
	fputs(header->str, stderr);
	if (!format->write(&(struct export_job){ profile, view->recordings, &view->options,
						 header->str, notes->str, out, map, notices,
						 destination, extras ? &extras->html : NULL,
						 given->full },
			   error))
		return false;
	cli_say_all(notices);
	if (extras && with_source)
		cli_say_all(extras->misses);
	return (!map || cli_write(map, given->map, error)) &&
	       destination_finish(destination, out, error);
}

static int run(const struct cli_command *command, char ***arguments)
{
	struct export_arguments given = { 0 };
	const GOptionEntry entries[] = {
		OPTION_TEXT("format", 'f', &given.format, "NAME",
			    "html, svg, folded, pprof, speedscope, perf-script, perfetto, gmon, "
			    "readprofile or tprof"),
		OPTION_TEXT("output", 'o', &given.output, "FILE",
			    "Write to FILE, not to standard output"),
		OPTION_TEXT("map-out", 0, &given.map, "FILE",
			    "For readprofile and gmon: write the matching map to FILE"),
		OPTION_FLAG("full", 0, &given.full,
			    "For pprof: keep every detail, even past Pyroscope's limits"),
		OPTION_FLAG(
			"with-source", 0, &given.with_source,
			"For html: put the text of the hot functions' source lines in the page"),
		OPTION_TEXT("source", 0, &given.source, "DIR",
			    "The same, from a source tree that has moved since the build"),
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
