#include <stdio.h>

#include "host/cli/compare_options.h"
#include "host/cli/record_options.h"
#include "host/compare/fitness.h"
#include "host/compare/series.h"
#include "host/compare/summary.h"
#include "host/event/names.h"
#include "host/export/web/html.h"
#include "host/launch/fingerprint.h"
#include "host/qemu/trial.h"

/* For 'git bisect run'. */
#define BISECT_SKIP 125
#define BISECT_ABORT 128

static bool add_recordings(const struct compare_options *options, struct runs *runs,
			   enum side *failed, GError **error)
{
	if (!fitness_check_distinct(options->recordings[SIDE_BASE], options->recordings[SIDE_NEW],
				    error))
		return false;
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		*failed = side;
		for (char **path = options->recordings[side]; *path; path++)
			if (!runs_add(runs, side, *path, error))
				return false;
	}
	return true;
}

static struct verdict *judge_recordings(const struct compare_options *options, struct runs *runs,
					enum side *failed, GError **error)
{
	OWNED(runs) waits = NULL;
	struct verdict *verdict;

	if (!add_recordings(options, runs, failed, error))
		return NULL;
	verdict = verdict_reach(runs, options->threshold, 1, true);
	/* Only recordings that have line transfers among their events can show those. */
	if (verdict && transfers_may_explain(runs, verdict))
		transfers_explain(runs, verdict, runs, NULL);
	if (!verdict || !verdict->waits_longer)
		return verdict;
	/* Recordings that were made with '-e cycles,off-cpu' show which wait it is. */
	waits = runs_new_for_event(runs, EVENT_OFF_CPU);
	if (add_recordings(options, waits, failed, NULL))
		verdict_explain_wait(verdict, g_steal_pointer(&waits));
	else
		runs_warn(runs,
			  "to name the longer wait, add off-cpu to the events that are recorded");
	return verdict;
}

/* A checksum of all that a run depends on. Fails if some of that cannot be checksummed. */
static char *sum_inputs(char **record, GError **error)
{
	g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
	g_autofree char *qemu = g_find_program_in_path(QEMU_PROGRAM);
	OWNED(record_options) options = NULL;
	struct cli_call call = { .command = &cli_record, .arguments = g_strdupv(record) };

	for (char **word = record; *word; word++)
		g_checksum_update(sum, (const guchar *)*word, (gssize)strlen(*word) + 1);
	fingerprint_add_file(sum, "/proc/self/exe");
	fingerprint_add_file(sum, qemu);
	options = record_options_parse(&call, NULL, error);
	g_strfreev(call.arguments);
	return options && fingerprint_add_boot(sum, options->run.kernel, &options->run.launch,
					       error) ?
		       g_strdup(g_checksum_get_string(sum)) :
		       NULL;
}

static void announce(enum side side, const char *run, bool kept)
{
	fprintf(stderr, "%s of the %s kernel%s\n", run, runs_side_name(side),
		kept ? ": kept from before" : "");
}

/* A bad input is left for its run to report. */
static struct verdict *make_runs(const struct compare_options *options, struct runs *runs,
				 enum side *failed, GError **error)
{
	g_autoptr(GError) doubt = NULL;
	g_autofree char *base_sum = sum_inputs(options->record[SIDE_BASE], &doubt);
	g_autofree char *new_sum = base_sum ? sum_inputs(options->record[SIDE_NEW], &doubt) : NULL;
	struct series series = { options->record,     { base_sum, new_sum }, options->folder,
				 options->max_runs,   options->max_time_ns,  options->threshold,
				 .announce = announce };
	struct verdict *verdict = NULL;
	bool passed_over;

	if (series_choose_folder(&series, &passed_over, error)) {
		if (doubt && passed_over)
			cli_say("no earlier run is used: %s", doubt->message);
		cli_say("the runs are kept in %s", series.folder);
		verdict = series_run(&series, runs, failed, error);
	}
	g_free(series.folder);
	return verdict;
}

static bool write_page(const struct runs *runs, const struct verdict *verdict, const char *path,
		       GError **error)
{
	OWNED(profile) base = runs_profile(runs, SIDE_BASE, error);
	OWNED(profile) changed = base ? runs_profile(runs, SIDE_NEW, error) : NULL;
	g_autoptr(json_object) findings = summary_findings(runs, verdict);
	g_autoptr(GString) header = g_string_new(NULL), answer = g_string_new(NULL),
			   out = g_string_new(NULL);

	summary_runs(header, runs);
	selection_describe(&runs->options.selection, header);
	summary_answer(answer, runs, verdict);
	return changed &&
	       export_html_comparison(
		       &(struct export_job){
			       .profile = changed, .header = header->str, .out = out },
		       &(struct html_comparison){ base, 1.0 / runs_count(runs, SIDE_BASE),
						  1.0 / runs_count(runs, SIDE_NEW),
						  verdict_name(verdict->kind), answer->str,
						  findings, runs->has_stacks },
		       error) &&
	       cli_write(out, path, error);
}

static bool write_all(const struct compare_options *options, const struct runs *runs,
		      const struct verdict *verdict, GError **error)
{
	summary_writer *const writers[] = { options->json ? summary_json : summary_text,
					    summary_markdown, summary_junit };
	const char *const paths[] = { "-", options->markdown, options->junit };

	for (size_t i = 0; i < G_N_ELEMENTS(writers); i++) {
		g_autoptr(GString) out = g_string_new(NULL);

		if (!paths[i])
			continue;
		writers[i](out, runs, verdict);
		if (!cli_write(out, paths[i], error))
			return false;
	}
	return !options->html || write_page(runs, verdict, options->html, error);
}

static bool check_outputs(const struct compare_options *options, GError **error)
{
	OWNED(file_rule) files = file_rule_new();

	for (enum side side = 0; side < SIDE_COUNT; side++) {
		file_rule_add_inputs(files, FILE_READ, "a recording", options->recordings[side]);
		if (options->record[side])
			record_options_add_inputs(files, options->record[side]);
	}
	return file_rule_add_output(files, FILE_WRITTEN, "standard output", "-", error) &&
	       file_rule_add_output(files, FILE_WRITTEN, "--markdown", options->markdown, error) &&
	       file_rule_add_output(files, FILE_WRITTEN, "--junit", options->junit, error) &&
	       file_rule_add_output(files, FILE_WRITTEN, "--html", options->html, error);
}

static int compare(const struct compare_options *options, GError **error)
{
	OWNED(runs) runs = runs_new(&options->profile, options->force);
	enum side failed = SIDE_COUNT;
	OWNED(verdict) verdict = NULL;

	runs->percentile = options->percentile;
	verdict = (options->record[SIDE_BASE] ? make_runs : judge_recordings)(options, runs,
									      &failed, error);
	/* A commit that cannot be measured is skipped. If the base cannot be, no commit can. */
	if (!verdict)
		return !options->bisect	  ? EXIT_ERROR :
		       failed == SIDE_NEW ? BISECT_SKIP :
					    BISECT_ABORT;
	if (verdict->lacks_stacks)
		runs_warn(runs,
			  "the path of %s rests on few stacks, and may name the wrong callers",
			  verdict_first_regression(verdict)->function->name);
	if (!write_all(options, runs, verdict, error))
		return options->bisect ? BISECT_ABORT : EXIT_ERROR;
	if (verdict->kind == VERDICT_INCONCLUSIVE)
		return options->bisect ? BISECT_SKIP : EXIT_INCONCLUSIVE;
	return verdict->kind == VERDICT_PASS ? EXIT_SUCCESS : EXIT_REGRESSION;
}

static bool run(struct cli_call *call, GError **error)
{
	bool bisect = g_strv_contains((const char *const *)call->arguments, "--bisect");
	struct compare_options options = { 0 };

	call->exit_code = bisect ? BISECT_ABORT : EXIT_ERROR;
	if (compare_options_parse(&options, call, error) && check_outputs(&options, error))
		call->exit_code = compare(&options, error);
	compare_options_clear(&options);
	return !*error;
}

const struct cli_command cli_compare = {
	"compare", "--kernel OLD --kernel NEW [-- COMMAND...] | --base FILE... --new FILE...",
	"Say whether a kernel got slower, and in which function", run
};
