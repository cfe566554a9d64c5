#include "base/file.h"
#include "base/text.h"
#include "host/cli/classic.h"
#include "host/cli/view.h"
#include "host/export/classic/analysis.h"
#include "host/report/report.h"

#define MAX_FILE_SIZE (2 * GIB)

struct analyze_arguments {
	struct analysis_options options;
	char *pid, *image, *map;
};

static bool analyze_recording(GString *out, struct view *view, char *path,
			      struct analysis *analysis, GError **error)
{
	OWNED(profile) profile =
		view_open(view, (char *[]){ path, NULL }, error) ? view_profile(view, error) : NULL;
	const struct export_job job = { .recordings = view->recordings, .options = &view->options };

	if (!profile || !tprof_read_recordings(&job, analysis_add, analysis, error))
		return false;
	report_header(out, profile);
	analysis_report(out, analysis);
	return true;
}

static bool analyze_file(GString *out, const char *image, const char *map, const char *path,
			 struct analysis *analysis, GError **error)
{
	g_autoptr(GPtrArray) notices = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GBytes) file = file_read(path, MAX_FILE_SIZE, error);
	OWNED_SYMBOLS symbols = { 0 };

	if (!file || ((image || map) && !classic_symbols_load(&symbols, image, map, error)))
		return false;
	if (!tprof_read_file(bytes_of(file), symbols.code, analysis_add, analysis, notices,
			     error)) {
		g_prefix_error(error, "cannot read '%s': ", path);
		return false;
	}
	if (!symbols.code)
		cli_say("a tprof.out has no symbols\nGive the kernel with --kernel, or its map "
			"with --map.");
	cli_say_all(notices);
	analysis_report(out, analysis);
	return true;
}

static bool analyze(struct analyze_arguments *given, struct view *view, char **paths,
		    GError **error)
{
	char *path = *paths						     ?:
			     g_file_test(MONITOR_OUTPUT, G_FILE_TEST_EXISTS) ? MONITOR_OUTPUT :
									       DEFAULT_RECORDING;
	OWNED(analysis) analysis = analysis_new(&given->options);
	g_autoptr(GString) out = g_string_new(NULL);
	g_autofree char *name = text_escape(path);
	bool is_recording = file_is_recording(path);
	uint64_t pid = 0;

	if (g_strv_length(paths) > 1)
		return fail(error, "analyze takes one file");
	if (!cli_parse_number("-p", given->pid, 0, UINT32_MAX, &pid, error))
		return false;
	if (!is_recording &&
	    (selection_filters(&view->options.selection) || view->options.selection.event))
		return fail(error,
			    "'%s' is not a recording, so only -k and -p can select its samples",
			    path);
	given->options.pid = given->pid ? (int64_t)pid : -1;
	g_string_append_printf(out, "File: %s\n", name);
	return (is_recording ? analyze_recording(out, view, path, analysis, error) :
			       analyze_file(out, given->image ?: view->vmlinux, given->map, path,
					    analysis, error)) &&
	       cli_write(out, NULL, error);
}

static bool run(struct cli_call *call, GError **error)
{
	struct analyze_arguments given = { 0 };
	OWNED_OPTIONS entries[] = {
		OPTION_FLAG("merge-cpus", 'C', &given.options.merge_cpus, "Do not tell CPUs apart"),
		OPTION_FLAG("kernel-only", 'k', &given.options.kernel_only,
			    "Only samples in the kernel"),
		OPTION_FLAG("merge-threads", 'L', &given.options.merge_lwps,
			    "Do not tell threads apart"),
		OPTION_FLAG("merge-processes", 'P', &given.options.merge_processes,
			    "Do not tell processes apart"),
		OPTION_TEXT("pid", 'p', &given.pid, "PID", "Only this process"),
		OPTION_FLAG("by-symbol", 's', &given.options.by_symbol,
			    "A row for each function, not for each address"),
		OPTION_TEXT("kernel", 0, &given.image, "IMAGE",
			    "For a tprof.out: the kernel that has its symbols"),
		OPTION_TEXT("map", 0, &given.map, "FILE", "Or the output of nm for it"),
		G_OPTION_ENTRY_NULL,
	};
	OWNED(view) view = view_new();

	return cli_parse(call, entries, view->entries, error) &&
	       analyze(&given, view, call->arguments, error);
}

const struct cli_command cli_analyze = { "analyze", "[FILE]",
					 "Show a recording or a tprof.out as NetBSD's tprof does",
					 run };
