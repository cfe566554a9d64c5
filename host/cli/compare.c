#include "host/cli/classic.h"
#include "host/cli/series.h"
#include "host/compare/summary.h"
#include "host/export/web/html.h"
#include "x86/error.h"

/* For 'git bisect run'. */
#define BISECT_SKIP 125
#define BISECT_ABORT 128

/* A file that counted twice would make the noise look smaller than it is. */
static bool add_recordings(const struct compare_options *options, struct runs *runs,
			   enum side *failed, GError **error)
{
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		g_autoptr(GHashTable) seen =
			g_hash_table_new_full(g_str_hash, g_str_equal, free, NULL);

		*failed = side;
		for (char **path = options->recordings[side]; *path; path++) {
			if (!runs_add(runs, side, *path, error))
				return false;
			if (!g_hash_table_add(seen, realpath(*path, NULL) ?: strdup(*path)))
				return fail(
					error,
					"'%s' is given twice for one side\nEach run counts once.",
					*path);
		}
	}
	return true;
}

static bool write_page(const struct runs *runs, const struct verdict *verdict, const char *path,
		       GError **error)
{
	OWNED(profile) base = runs_profile(runs, SIDE_BASE, error);
	OWNED(profile) new = base ? runs_profile(runs, SIDE_NEW, error) : NULL;
	g_autoptr(GString) header = g_string_new(NULL), answer = g_string_new(NULL),
			   out = g_string_new(NULL);

	summary_runs(header, runs);
	summary_answer(answer, runs, verdict);
	return new &&export_html_comparison(
		       &(struct export_job){ .profile = new, .header = header->str, .out = out },
		       &(struct html_comparison){ base, 1.0 / runs_count(runs, SIDE_BASE),
						  1.0 / runs_count(runs, SIDE_NEW), answer->str },
		       error) &&
	       cli_write(out, path, error);
}

static bool write_summary(summary_writer *write, const struct runs *runs,
			  const struct verdict *verdict, const char *path, GError **error)
{
	g_autoptr(GString) out = g_string_new(NULL);

	write(out, runs, verdict);
	return cli_write(out, path, error);
}

static bool write_all(const struct compare_options *options, const struct runs *runs,
		      const struct verdict *verdict, GError **error)
{
	return write_summary(options->json ? summary_json : summary_text, runs, verdict, NULL,
			     error) &&
	       (!options->markdown ||
		write_summary(summary_markdown, runs, verdict, options->markdown, error)) &&
	       (!options->junit ||
		write_summary(summary_junit, runs, verdict, options->junit, error)) &&
	       (!options->html || write_page(runs, verdict, options->html, error));
}

static bool check_outputs(const struct compare_options *options, GError **error)
{
	const char *outputs[] = { options->markdown, options->junit, options->html };

	for (size_t i = 0; i < G_N_ELEMENTS(outputs); i++) {
		g_autofree char *folder = outputs[i] ? g_path_get_dirname(outputs[i]) : NULL;

		if (folder && !g_file_test(folder, G_FILE_TEST_IS_DIR))
			return fail(error, "cannot write '%s': its folder does not exist",
				    outputs[i]);
		if (folder && classic_is_recording(outputs[i]))
			return fail(error, "'%s' would overwrite a recording\nName another file.",
				    outputs[i]);
	}
	return true;
}

static int compare(const struct compare_options *options, GError **error)
{
	OWNED(runs) runs = runs_new(&options->profile, options->force);
	enum side failed = SIDE_COUNT;
	OWNED(verdict) verdict = NULL;

	if (options->record[SIDE_BASE])
		verdict = series_run(options, runs, &failed, error);
	else if (add_recordings(options, runs, &failed, error))
		verdict = verdict_reach(runs, options->threshold, 1);
	/* A commit that cannot be measured is skipped. If the base cannot be, no commit can. */
	if (!verdict)
		return !options->bisect	  ? EXIT_ERROR :
		       failed == SIDE_NEW ? BISECT_SKIP :
					    BISECT_ABORT;
	if (!write_all(options, runs, verdict, error))
		return options->bisect ? BISECT_ABORT : EXIT_ERROR;
	if (verdict->kind == VERDICT_INCONCLUSIVE)
		return options->bisect ? BISECT_SKIP : EXIT_INCONCLUSIVE;
	return verdict->kind == VERDICT_PASS ? EXIT_SUCCESS : EXIT_REGRESSION;
}

static int run(const struct cli_command *command, char ***arguments)
{
	bool bisect = g_strv_contains((const char *const *)*arguments, "--bisect");
	int code = bisect ? BISECT_ABORT : EXIT_ERROR;
	struct compare_options options = { 0 };
	g_autoptr(GError) error = NULL;

	if (compare_options_parse(&options, arguments, &error) && check_outputs(&options, &error))
		code = compare(&options, &error);
	cli_finish(error);
	compare_options_clear(&options);
	return code;
}

const struct cli_command cli_compare = {
	"compare", "--kernel OLD --kernel NEW [-- COMMAND...] | --base FILE... --new FILE...",
	"Say whether a kernel got slower, and in which function", run
};
