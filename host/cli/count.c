/* A run that takes no samples by time or counter, and prints totals. */
#include <errno.h>
#include <fcntl.h>

#include "host/cli/run.h"
#include "host/cli/summary.h"
#include "host/count/counters.h"
#include "host/count/document.h"
#include "host/count/exact.h"
#include "host/count/meter.h"
#include "host/target/event_names.h"
#include "symbols/file.h"
#include "x86/error.h"

static const char *const default_events[] = { "cycles", "instructions", "branches", "branch-misses",
					      NULL };

struct count {
	struct record_options *options;
	char **perf_events; /* those that the user named; the exact ones stay in @options */
	bool by_default;
	gboolean json, topdown;
	uint64_t interval_ns;
	int out_fd;

	struct run *run;
	struct counts *counts;
	struct meter *meter;
	struct counters *counters;
	struct exact *exact; /* or NULL */
	bool is_open;
	GError *error; /* the first, of those during the run */
};

static void take_perf_events(struct count *count)
{
	g_autoptr(GStrvBuilder) perf = g_strv_builder_new();
	g_autoptr(GStrvBuilder) exact = g_strv_builder_new();
	struct record_options *options = count->options;
	struct event_name name;

	for (char **event = options->events; *event; event++)
		g_strv_builder_add(event_name_parse(*event, &name, NULL) &&
						   name.source >= EVENT_PROBE ?
					   exact :
					   perf,
				   *event);
	count->by_default = !*options->events && !count->topdown;
	count->perf_events = g_strv_builder_end(perf);
	g_strfreev(options->events);
	options->events = g_strv_builder_end(exact);
	options->launch.agent &= *options->events != NULL;
}

static bool parse(struct count *count, const struct cli_command *command, char ***arguments,
		  GError **error)
{
	g_autofree char *interval = NULL;
	const GOptionEntry entries[] = {
		OPTION_TEXT("interval", 'i', &interval, "SECONDS",
			    "Print the counts of each interval as well"),
		OPTION_FLAG("topdown", 0, &count->topdown,
			    "Divide the CPU's pipeline slots by what limits them"),
		OPTION_FLAG("json", 0, &count->json,
			    "Print JSON to standard output, a line for each table"),
		G_OPTION_ENTRY_NULL,
	};

	count->options = record_options_parse(command, entries, arguments, error);
	if (!count->options ||
	    !cli_parse_seconds("--interval", interval, &count->interval_ns, error) ||
	    !run_check_interval(interval, count->interval_ns, error))
		return false;
	take_perf_events(count);
	return true;
}

/* Not before the run is sure to start, as it empties the file. */
static bool open_output(struct count *count, GError **error)
{
	const char *path = count->options->counts_output;

	count->out_fd =
		path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666) :
		       fcntl(count->json ? STDOUT_FILENO : STDERR_FILENO, F_DUPFD_CLOEXEC, 3);
	if (count->out_fd < 0)
		return fail(error, "cannot write the counts to '%s': %s\nName another file.",
			    path ?: "-", g_strerror(errno));
	if (path)
		run_listen(count->run, count->out_fd);
	return true;
}

static bool open_sources(struct count *count, GError **error)
{
	const struct target_vcpus *vcpus = run_vcpus(count->run);

	count->counts = counts_new(run_accel(count->run), vcpus->count);
	count->meter = meter_new(count->counts, vcpus, count->by_default);
	count->counters = counters_new(count->counts, vcpus);
	for (const char *const *name = count->by_default ? default_events :
							   (const char *const *)count->perf_events;
	     *name; name++)
		if (!counters_add(count->counters, *name,
				  !count->by_default || count->options->strict, error))
			return false;
	if (count->topdown && !counters_add_topdown(count->counters, error))
		return false;
	return !*count->options->events ||
	       (count->exact = exact_open(count->counts, count->options->live_path, error));
}

static void collect_from_host(struct count *count)
{
	counters_collect(count->counters);
	meter_collect_times(count->meter, count->is_open);
	meter_collect_exits(count->meter, count->is_open);
}

static void collect_exact(struct count *count)
{
	if (!count->exact || count->error)
		return;
	run_flush(count->run);
	exact_collect(count->exact, &count->error);
}

static void print(struct count *count, json_object *document)
{
	g_autoptr(GString) out = g_string_new(NULL);

	if (count->json)
		g_string_printf(
			out, "%s\n",
			json_object_to_json_string_ext(document, JSON_C_TO_STRING_NOSLASHESCAPE));
	else
		table_append(out, document);
	if (!count->error && !file_write_all(count->out_fd, out->str, out->len))
		(void)fail(&count->error, "cannot write the counts: %s", g_strerror(errno));
}

static void print_interval(struct count *count)
{
	g_autoptr(json_object) document = document_make(count->counts, SPAN_INTERVAL);

	print(count, document);
	counts_clear(count->counts, SPAN_INTERVAL);
}

static void on_change(void *context, bool open)
{
	struct count *count = context;

	if (!open)
		counters_enable(count->counters, false);
	collect_from_host(count);
	if (open)
		counters_enable(count->counters, true);
	count->is_open = open;
}

static void on_reset(void *context)
{
	struct count *count = context;

	collect_exact(count);
	collect_from_host(count);
	for (enum span span = 0; span < SPAN_COUNT; span++)
		counts_clear(count->counts, span);
}

static bool on_tick(void *context, bool ends_interval)
{
	struct count *count = context;

	/* A thread's times go with it, so they are read often. */
	meter_collect_times(count->meter, count->is_open);
	if (ends_interval && count->counts->elapsed_ns[SPAN_INTERVAL]) {
		collect_from_host(count);
		collect_exact(count);
		print_interval(count);
	}
	return !count->error;
}

static void add_notes(json_object *list, const GPtrArray *notes)
{
	for (guint i = 0; i < notes->len; i++)
		info_append_string(list, notes->pdata[i]);
}

static void print_total(struct count *count, const struct session_result *result)
{
	g_autoptr(json_object) document = NULL;
	json_object *notes;

	collect_exact(count);
	if (count->exact)
		exact_finish(count->exact);
	if (count->interval_ns)
		print_interval(count);
	document = document_make(count->counts, SPAN_TOTAL);
	info_set_string(document, "end", session_end_name(result->end));
	notes = info_add_array(document, "notes");
	add_notes(notes, run_notes(count->run));
	add_notes(notes, count->counts->notes);
	print(count, document);
	cli_say_all(count->counts->notes);
}

static bool check_counted(const struct count *count, GError **error)
{
	const struct counts *counts = count->counts;
	uint64_t value;

	if (!counts->elapsed_ns[SPAN_TOTAL])
		return fail(error, "nothing was counted: %s",
			    count->options->stopped ? "'tprof-vm control start' never came" :
						      "the run ended before counting began");
	for (guint i = 0; i < counts->rows->len; i++) {
		const struct count_row *row = counts->rows->pdata[i];

		if (row->required && !row->one_kind &&
		    !counts_estimate(counts, row, SPAN_TOTAL, COUNTS_ALL_VCPUS, &value))
			return fail(error, "cannot count '%s': " DOCUMENT_NEVER_SCHEDULED,
				    row->name);
	}
	return true;
}

/* Returns the exit code, unless it sets @error. */
static int execute(struct count *count, struct session_result *result, GError **error)
{
	const struct window_observer observer = { on_change, on_reset, on_tick, count->interval_ns,
						  count };
	int code;

	run_observe(count->run, &observer);
	if (!run_execute(count->run, result, error))
		return EXIT_RECORD_ERROR;
	if (count->counts->elapsed_ns[SPAN_TOTAL] && result->end != SESSION_FAILED &&
	    !result->exec_errno)
		print_total(count, result);
	if (count->error) {
		g_propagate_error(error, g_steal_pointer(&count->error));
		return EXIT_RECORD_ERROR;
	}
	code = summary_explain_end(count->options, result);
	return code || check_counted(count, error) ? code : EXIT_RECORD_ERROR;
}

static void clear(struct count *count)
{
	g_clear_pointer(&count->exact, exact_free);
	g_clear_pointer(&count->counters, counters_free);
	g_clear_pointer(&count->meter, meter_free);
	g_clear_pointer(&count->counts, counts_free);
	g_clear_pointer(&count->run, run_free);
	g_clear_pointer(&count->options, record_options_free);
	g_clear_error(&count->error);
	g_strfreev(count->perf_events);
	fd_close(&count->out_fd);
}

static int run_count(const struct cli_command *command, char ***arguments)
{
	struct count count = { .out_fd = -1 };
	struct session_result result = { 0 };
	g_autoptr(GError) error = NULL;
	int code = EXIT_RECORD_ERROR;

	if (parse(&count, command, arguments, &error) &&
	    record_options_go_nameless(count.options, &error) &&
	    (count.run = run_prepare(count.options, &error)) && open_sources(&count, &error) &&
	    open_output(&count, &error))
		code = execute(&count, &result, &error);
	clear(&count);
	session_result_clear(&result);
	return error ? run_explain_error(error) : code;
}

const struct cli_command cli_count = { "count", "--kernel IMAGE|--attach DOMAIN [COMMAND...]",
				       "Count events for each vCPU, as perf stat does", run_count };
