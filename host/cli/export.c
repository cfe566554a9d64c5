#include "host/export/export.h"

#include <stdio.h>

#include "host/cli/view.h"
#include "host/export/web/html.h"
#include "host/profile/estimate.h"
#include "host/report/annotate.h"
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
	if (given->with_source && format->write != export_html)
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

/* What the HTML page takes from the views: other events' headers, and listings of code. */
struct page_extras {
	struct html_extras html;
	const struct view *view;
	const struct export_arguments *given;
	GPtrArray *sources; /* of each recording */
};

static json_object *list_code(const struct html_extras *html, guint index,
			      const struct place *place)
{
	const struct page_extras *extras = (const struct page_extras *)html;

	return annotate_json(
		extras->view->recordings->pdata[index], place,
		&(struct annotate_options){ .source_directory = extras->given->source },
		extras->sources->pdata[index], extras->given->with_source);
}

/* One that not all of the recordings have is left out. */
static void add_event(struct page_extras *extras, const struct event_facts *event)
{
	const GPtrArray *recordings = extras->view->recordings;
	struct profile_options options = { .selection = extras->view->options.selection };
	OWNED(profile) profile = profile_new();
	struct html_event added = { .event = event };
	GString *header;

	options.selection.event = event->requested;
	for (guint i = 0; i < recordings->len; i++)
		if (!profile_add(profile, recordings->pdata[i], &options, NULL))
			return;
	profile_finish(profile);
	profile->estimates |= estimate_figures(profile->traits, &extras->view->options);
	header = g_string_new(NULL);
	report_header(header, profile);
	selection_describe(&options.selection, header);
	added.traits = profile->traits;
	added.estimates = profile->estimates;
	added.header = g_string_free(header, false);
	g_array_append_val(extras->html.events, added);
}

static bool write_page(struct export_job job, const struct view *view,
		       const struct export_arguments *given, GError **error)
{
	const struct recording *first = view->recordings->pdata[0];
	g_autoptr(GArray) events = g_array_new(false, false, sizeof(struct html_event));
	g_autoptr(GPtrArray) misses = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GPtrArray) sources = g_ptr_array_new_with_free_func((GDestroyNotify)sources_free);
	struct page_extras extras = { { events, list_code }, view, given, sources };
	bool written;

	for (guint i = 0; i < view->recordings->len; i++)
		g_ptr_array_add(sources, sources_new(view->recordings->pdata[i],
						     view->options.debug_places, misses));
	for (unsigned i = 1; !view->options.selection.event && i < first->facts->event_count; i++)
		add_event(&extras, recording_event(first, i));
	job.extras = &extras.html;
	written = export_html(&job, error);
	for (guint i = 0; i < events->len; i++)
		g_free(g_array_index(events, struct html_event, i).header);
	/* The page says in place where debug data is missing. */
	for (guint i = 0; given->with_source && i < misses->len; i++)
		g_ptr_array_add(job.notices, g_strdup(misses->pdata[i]));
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
	struct export_job job;

	if (!profile)
		return false;
	report_header(header, profile);
	selection_describe(&view->options.selection, header);
	report_notes(notes, profile);
	/* Not every format has room to say what made it. */
	fputs(header->str, stderr);
	job = (struct export_job){ profile,	view->recordings, &view->options,
				   header->str, notes->str,	  out,
				   map,		notices,	  destination,
				   NULL,	given->full };
	if (format->write == export_html ? !write_page(job, view, given, error) :
					   !format->write(&job, error))
		return false;
	cli_say_all(notices);
	return (!map || cli_write(map, given->map, error)) &&
	       destination_finish(destination, out, error);
}

static bool run(struct cli_call *call, GError **error)
{
	struct export_arguments given = { 0 };
	OWNED_OPTIONS entries[] = {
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

	if (!cli_parse(call, entries, view->entries, error))
		return false;
	given.with_source |= given.source != NULL;
	return (format = export_find(given.format, error)) &&
	       view_open(view, call->arguments, error) &&
	       check_arguments(view, format, &given, error) &&
	       write_export(view, format, &given, error);
}

const struct cli_command cli_export = { "export", "--format NAME [FILE...]",
					"Convert recordings for other tools", run };
