#include "host/cli/summary.h"
#include "host/cli/terminal.h"
#include "host/count/document.h"
#include "host/count/totals.h"
#include "host/output/destination.h"

struct count {
	struct record_options *options;
	struct totals_options totals;
	gboolean json;
	int out_fd;
	bool has_printed;
};

static const char *output_path(const struct count *count)
{
	return count->options->counts_output ?: count->json ? "-" : "/dev/stderr";
}

static bool print(void *context, json_object *document, GError **error)
{
	g_autoptr(GString) out = g_string_new(NULL);
	struct count *count = context;

	if (count->json)
		g_string_printf(
			out, "%s\n",
			json_object_to_json_string_ext(document, JSON_C_TO_STRING_NOSLASHESCAPE));
	else
		table_append(out, document);
	/* Earlier counts stay until there are new ones. */
	if (!count->has_printed && !destination_restart(count->out_fd, output_path(count), error))
		return false;
	count->has_printed = true;
	return fd_write_all(count->out_fd, out->str, out->len) ||
	       fail(error, "cannot write the counts: %s", g_strerror(errno));
}

static bool execute(struct count *count, int *exit_code, GError **error)
{
	OWNED(run) run = run_prepare(&count->options->run, error);
	guint said = run ? summary_say_start(run) : 0;
	OWNED(totals) totals = run ? totals_open(&count->totals, run, error) : NULL;
	struct session_result result = { 0 };
	struct terminal terminal;
	bool counted;

	if (!totals || (count->out_fd = destination_open_live(output_path(count), error)) < 0)
		return false;
	if (count->options->counts_output)
		run_listen(run, count->out_fd);
	terminal_begin(&terminal, false, run->options->launch.terminal);
	counted = totals_execute(totals, &terminal.display, &result, error);
	terminal_end(&terminal);
	summary_say_notes(run, said);
	if (counted)
		*exit_code = summary_explain_end(count->options, &result);
	session_result_clear(&result);
	return counted && (*exit_code || totals_check(totals, error));
}

static bool run_count(struct cli_call *call, GError **error)
{
	struct count count = { .out_fd = -1, .totals = { .take = print, .context = &count } };
	char *interval = NULL;
	OWNED_OPTIONS entries[] = {
		OPTION_TEXT("interval", 'i', &interval, "SECONDS",
			    "Print the counts of each interval as well"),
		OPTION_FLAG("topdown", 0, &count.totals.topdown,
			    "Divide the CPU's pipeline slots by what limits them"),
		OPTION_FLAG("json", 0, &count.json,
			    "Print JSON to standard output, a line for each table"),
		G_OPTION_ENTRY_NULL,
	};
	OWNED(record_options) options = count.options = record_options_parse(call, entries, error);
	bool counted;

	if (!options || !cli_parse_interval("--interval", interval, MIN_INTERVAL_MS,
					    &count.totals.interval_ns, error))
		return false;
	totals_take_events(&count.totals, &options->run);
	counted = execute(&count, &call->exit_code, error);
	g_strfreev(count.totals.perf_events);
	fd_close(&count.out_fd);
	return counted;
}

const struct cli_command cli_count = { "count", "--kernel IMAGE|--attach DOMAIN [COMMAND...]",
				       "Count events for each vCPU, as perf stat does", run_count };
