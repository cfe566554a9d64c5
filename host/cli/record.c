#include "host/cli/summary.h"
#include "host/cli/terminal.h"

static bool record(const struct record_options *options, struct session_result *result,
		   GError **error)
{
	OWNED(run) run = run_prepare(&options->run, error);
	struct terminal terminal;
	bool recorded;
	guint said;

	if (!run)
		return false;
	said = summary_say_start(run);
	terminal_begin(&terminal, !options->quiet, options->run.launch.terminal);
	recorded = run_execute(run, &terminal.display, NULL, result, error);
	terminal_end(&terminal);
	summary_say_notes(run, said);
	return recorded;
}

static bool run_record(struct cli_call *call, GError **error)
{
	OWNED(record_options) options = record_options_parse(call, NULL, error);
	struct session_result result = { 0 };
	bool recorded = options && record(options, &result, error);

	if (recorded)
		call->exit_code = summary_print(options, &result);
	session_result_clear(&result);
	return recorded;
}

const struct cli_command cli_record = {
	"record", "--kernel IMAGE [-- COMMAND...] | --attach DOMAIN",
	"Profile COMMAND in a kernel, its boot, or a running domain (the default)", run_record
};

const struct cli_command cli_monitor = { "monitor", "--kernel IMAGE|--attach DOMAIN [COMMAND...]",
					 "Record as NetBSD's tprof does, to " MONITOR_OUTPUT,
					 run_record };
