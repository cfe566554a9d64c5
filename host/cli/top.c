/* A run into a nameless file, and the browser or a series of tables on that file as it grows. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "host/cli/run.h"
#include "host/cli/summary.h"
#include "host/cli/terminal.h"
#include "host/profile/clock.h"
#include "host/record/control.h"
#include "host/record/output.h"
#include "host/tui/browser.h"
#include "host/tui/heading.h"
#include "host/tui/page.h"
#include "symbols/file.h"
#include "x86/error.h"

#define DEFAULT_LIMIT 20
#define UNLIMITED_WIDTH 1000000

struct top {
	struct record_options *options;
	struct picture_settings settings;
	uint64_t interval_ns;
	uint64_t limit;
	bool batch;

	struct run *run;
	int ended_fd; /* readable once the run's thread has set the two below */
	struct session_result result;
	GError *run_error;
};

static bool parse(struct top *top, const struct cli_command *command, char ***arguments,
		  GError **error)
{
	gboolean accumulate = false, user = false, counters = false, per_vcpu = false,
		 batch = false;
	g_autofree char *interval = NULL, *limit = NULL, *sort = NULL;
	const GOptionEntry entries[] = {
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

	top->options = record_options_parse(command, entries, arguments, error);
	if (!top->options || !cli_parse_seconds("--interval", interval, &top->interval_ns, error) ||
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
	top->options->leaves_terminal = true;
	if (!run_check_interval(interval, top->interval_ns, error))
		return false;
	if (top->options->no_profile || top->options->given.shell)
		return fail(error, "--shell and --no-profile do not go with top\nUse them with "
				   "'tprof-vm record'.");
	if (!top->batch && g_strcmp0(top->options->console, "-") == 0)
		return fail(
			error,
			"the console cannot share the terminal with top\nGive --console a file.");
	return true;
}

static void *execute(void *context)
{
	struct top *top = context;

	run_execute(top->run, &top->result, &top->run_error);
	eventfd_write(top->ended_fd, 1);
	return NULL;
}

static bool wait_for_end(const struct top *top, uint64_t timeout_ns)
{
	struct timespec timeout = clock_timespec(timeout_ns);

	return ppoll(&(struct pollfd){ top->ended_fd, POLLIN, 0 }, 1, &timeout, NULL) > 0;
}

/* What the guest ends stays to be looked at. What the user or an error ends does not. */
static enum live_state live_state(void *context)
{
	const struct top *top = context;
	enum session_end end;

	if (!wait_for_end(top, 0))
		return LIVE_RUNNING;
	end = top->result.end;
	if (top->run_error || top->result.exec_errno || end == SESSION_DURATION ||
	    end == SESSION_SIGNAL || end == SESSION_CONTROL || end == SESSION_FAILED)
		return LIVE_OVER;
	return LIVE_ENDED;
}

static bool control(void *context, const char *word, GError **error)
{
	return control_send(((const struct top *)context)->options->live_path, word, error);
}

/* Copies the whole chunks, and ends them, as the writer may be in the middle of the next. */
static bool save(void *context, const char *path, GError **error)
{
	OWNED(recording) recording =
		recording_open(((const struct top *)context)->options->live_path, error);
	OWNED_FD fd = recording ? output_create(path, error) : -1;

	if (fd < 0)
		return false;
	return (lseek(fd, 0, SEEK_SET) == 0 &&
		file_write_all(fd, bytes_of(recording->file).data, recording->size) &&
		output_write_chunk(fd, CHUNK_END, (struct bytes){ 0 })) ||
	       fail(error, "cannot write the recording to '%s': %s\nName another file.", path,
		    g_strerror(errno));
}

static bool print_table(const struct top *top, const struct picture *picture, uint64_t elapsed_ns,
			GError **error)
{
	const struct page_request request = { .picture = picture, .width = UNLIMITED_WIDTH };
	g_autofree char *state =
		g_strdup_printf("at %.1f s", (double)elapsed_ns / (double)NS_PER_S);
	OWNED(page) page = page_new(table_page, &request);
	g_autoptr(GString) out = g_string_new(NULL);

	heading_append(out, picture, state);
	g_string_append_printf(out, "%s\n", page->title->str);
	for (guint i = 0; i < page->lines->len && (!top->limit || i < top->limit); i++)
		g_string_append_printf(out, "%s\n", page_line(page, i)->text);
	g_string_append_c(out, '\n');
	return cli_write(out, NULL, error);
}

static bool has_reader(void)
{
	return poll(&(struct pollfd){ STDOUT_FILENO, 0, 0 }, 1, 0) <= 0;
}

static bool print_tables(const struct top *top, struct picture *picture, GError **error)
{
	uint64_t start_ns = clock_now_ns();

	for (bool ended = false, first = true; !ended && has_reader(); first = false) {
		ended = wait_for_end(top, top->interval_ns -
						  (clock_now_ns() - start_ns) % top->interval_ns);
		if (!picture_follow(picture, !first, error) ||
		    !print_table(top, picture, clock_now_ns() - start_ns, error))
			return false;
	}
	return true;
}

static bool show(struct top *top, GError **error)
{
	const struct live live = {
		top->interval_ns,
		top->options->stopped,
		top->options->output,
		top,
		live_state,
		control,
		save,
	};
	const struct profile_options options = { 0 };
	OWNED(recording) recording = recording_open(top->options->live_path, error);
	OWNED(picture) picture = NULL;

	if (!recording || !recording_follow(recording, error))
		return false;
	picture = picture_new(recording, &options, &top->settings, error);
	if (!picture)
		return false;
	return top->batch ? print_tables(top, picture, error) : browser_run(picture, &live, error);
}

static bool watch(struct top *top, GError **error)
{
	OWNED_FD ended_fd = eventfd(0, EFD_CLOEXEC);
	OWNED(run) run = NULL;
	GThread *thread;
	bool shown;

	if (ended_fd < 0)
		return fail(error, "cannot make an eventfd: %s", g_strerror(errno));
	if (!top->batch && !browser_prepare(error))
		return false;
	run = run_prepare(top->options, error);
	if (!run)
		return false;
	top->run = run;
	top->ended_fd = ended_fd;
	thread = g_thread_new("session", execute, top);
	shown = show(top, error);
	/*
	 * Only the run takes it. Unlike a word of control, it waits for no answer from one that
	 * ends.
	 */
	kill(getpid(), SIGINT);
	g_thread_join(thread);
	return shown;
}

/* COMMAND's exit code is told, but is not top's. */
static bool explain_end(const struct top *top)
{
	const struct session_result *result = &top->result;
	int code = summary_explain_end(top->options, result);

	if (top->run_error)
		cli_say("%s", top->run_error->message);
	return !top->run_error && !result->exec_errno &&
	       (!code || result->end == SESSION_COMMAND_ENDED || result->end == SESSION_SIGNAL);
}

static int run_top(const struct cli_command *command, char ***arguments)
{
	struct top top = { .interval_ns = NS_PER_S, .limit = DEFAULT_LIMIT };
	g_autoptr(GError) error = NULL;
	bool ended_well = false;

	if (parse(&top, command, arguments, &error) &&
	    record_options_go_nameless(top.options, &error) && watch(&top, &error)) {
		ended_well = explain_end(&top);
		if (top.options->given.output && save(&top, top.options->output, &error))
			cli_say("wrote %s", top.options->output);
	}
	g_clear_pointer(&top.options, record_options_free);
	session_result_clear(&top.result);
	g_clear_error(&top.run_error);
	return cli_finish(error) ?: ended_well ? EXIT_SUCCESS : EXIT_ERROR;
}

const struct cli_command cli_top = { "top", "--kernel IMAGE [-- COMMAND...] | --attach DOMAIN",
				     "Watch the hot functions of a guest as it runs", run_top };
