#include <poll.h>

#include "host/cli/summary.h"
#include "host/cli/terminal.h"
#include "host/tui/browser.h"
#include "host/tui/page.h"

#define DEFAULT_LIMIT 20
#define UNLIMITED_WIDTH 1000000

struct top {
	struct record_options *options;
	struct picture_settings settings;
	uint64_t limit;
	bool batch;
	struct live live;
};

static bool parse(struct top *top, struct cli_call *call, GError **error)
{
	gboolean accumulate = false, user = false, counters = false, per_vcpu = false,
		 batch = false;
	char *interval = NULL, *limit = NULL, *sort = NULL;
	OWNED_OPTIONS entries[] = {
		OPTION_FLAG("accumulate", 'a', &accumulate,
			    "Count all samples, not the recent ones"),
		OPTION_TEXT("interval", 'i', &interval, "SECONDS",
			    "Between two pictures (default 1)"),
		OPTION_FLAG("user", 'u', &user, "Show user code as well"),
		OPTION_FLAG("counters", 0, &counters,
			    "Show how far each event's counter went in the interval"),
		OPTION_FLAG("per-vcpu", 0, &per_vcpu, "A column for each vCPU"),
		OPTION_TEXT(
			"sort", 's', &sort, "KEY",
			"Rows by function, module, task, vcpu, line, context, phase or address"),
		OPTION_FLAG("batch", 'b', &batch,
			    "Print a table for each interval, even on a terminal"),
		OPTION_TEXT("limit", 'n', &limit, "N",
			    "At most N rows in a printed table (default 20); 0 for all"),
		G_OPTION_ENTRY_NULL,
	};

	top->options = record_options_parse(call, entries, error);
	if (!top->options ||
	    !cli_parse_interval("--interval", interval, MIN_INTERVAL_MS, &top->live.interval_ns,
				error) ||
	    !cli_parse_number("--limit", limit, 0, UINT_MAX, &top->limit, error) ||
	    !grouping_find(sort ?: "function", &top->settings.grouping, error))
		return false;
	top->batch = batch || !terminal_has_screen();
	top->settings.span = accumulate ? DIGEST_ALL :
			     top->batch ? DIGEST_INTERVAL :
					  DIGEST_DECAYING;
	top->settings.user = user;
	top->settings.counters = counters;
	top->settings.vcpu_columns = per_vcpu;
	top->options->run.leaves_terminal = true;
	top->live.save_path = top->options->output;
	top->live.files = top->options->files;
	if (top->options->run.no_profile || top->options->given.shell)
		return fail(error, "--shell and --no-profile do not go with top\nUse them with "
				   "'tprof-vm record'.");
	if (!top->batch && g_strcmp0(top->options->run.console, "-") == 0)
		return fail(
			error,
			"the console cannot share the terminal with top\nGive --console a file.");
	return true;
}

static bool print_table(const struct top *top, const struct picture *picture, uint64_t elapsed_ns,
			GError **error)
{
	const struct page_request request = { .picture = picture, .width = UNLIMITED_WIDTH };
	g_autofree char *state =
		g_strdup_printf("at %.1f s", (double)elapsed_ns / (double)NS_PER_S);
	OWNED(page) page = page_new(table_page, &request);
	g_autoptr(GString) out = g_string_new(NULL);

	page_heading(out, picture, state);
	g_string_append_printf(out, "%s\n", page->title->str);
	for (guint i = 0; i < page->lines->len && (!top->limit || i < top->limit); i++)
		g_string_append_printf(out, "%s\n", page_line(page, i)->text);
	g_string_append_c(out, '\n');
	return cli_write(out, NULL, error);
}

static bool print_tables(const struct top *top, struct picture *picture, GError **error)
{
	struct pollfd reader_gone = { .fd = STDOUT_FILENO };
	uint64_t start_ns = clock_now_ns();

	for (bool ended = false, first = true; !ended && poll(&reader_gone, 1, 0) <= 0;
	     first = false) {
		ended = live_wait(&top->live,
				  top->live.interval_ns -
					  (clock_now_ns() - start_ns) % top->live.interval_ns);
		run_flush_writer(top->live.run);
		if (!picture_follow(picture, !first, error) ||
		    !print_table(top, picture, clock_now_ns() - start_ns, error))
			return false;
	}
	return true;
}

static bool show(struct top *top, GError **error)
{
	const struct profile_options options = { 0 };
	OWNED(recording) recording = recording_open(live_path(&top->live), error);
	OWNED(picture) picture = NULL;

	if (!recording || !recording_follow(recording, error))
		return false;
	picture = picture_new(recording, &options, &top->settings, error);
	if (!picture)
		return false;
	return top->batch ? print_tables(top, picture, error) :
			    browser_run(picture, &top->live, error);
}

static bool watch(struct top *top, GError **error)
{
	OWNED(run) run = NULL;
	bool shown;

	if ((!top->batch && !browser_prepare(error)) ||
	    !(run = run_prepare(&top->options->run, error)))
		return false;
	summary_say_start(run);
	if (!live_start(&top->live, run, error))
		return false;
	shown = show(top, error);
	live_stop(&top->live);
	return shown;
}

/* COMMAND's exit code is printed, but top does not exit with it. */
static int explain_end(const struct top *top)
{
	const struct session_result *result = &top->live.result;
	int code = summary_explain_end(top->options, result);

	if (top->live.error)
		cli_say("%s", top->live.error->message);
	if (result->end == SESSION_CRASH || result->end == SESSION_TIMEOUT ||
	    (result->end == SESSION_POWER_OFF && code))
		return code;
	if (top->live.error || result->lost_output)
		return EXIT_RECORD_ERROR;
	return result->exec_errno || result->end == SESSION_FAILED ? EXIT_ERROR : EXIT_SUCCESS;
}

static bool run_top(struct cli_call *call, GError **error)
{
	struct top top = { .live.interval_ns = NS_PER_S, .limit = DEFAULT_LIMIT };
	bool watched = parse(&top, call, error) && watch(&top, error);

	call->exit_code = watched      ? explain_end(&top) :
			  top.live.run ? EXIT_RECORD_ERROR :
					 EXIT_ERROR;
	if (watched && top.options->keeps_recording && !top.live.error)
		cli_say("wrote %s", recording_file_name(top.options->run.recording));
	g_clear_pointer(&top.options, record_options_free);
	session_result_clear(&top.live.result);
	g_clear_error(&top.live.error);
	return watched;
}

const struct cli_command cli_top = { "top", "--kernel IMAGE [-- COMMAND...] | --attach DOMAIN",
				     "Watch the hot functions of a guest as it runs", run_top };
