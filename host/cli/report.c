#include "host/report/report.h"

#include "host/cli/terminal.h"
#include "host/cli/view.h"
#include "host/profile/paths.h"
#include "host/report/graph.h"
#include "host/report/trace.h"
#include "host/tui/browser.h"

#define DEFAULT_LIMIT 25
#define DEFAULT_SHARED_LINES 10
#define DEFAULT_MIN_PERCENT 1.0

/* The options that are about timed calls. */
struct timed_arguments {
	gboolean latency, graph;
	char *depth, *min_time;
};

struct report_arguments {
	gboolean json, csv, boot, flat, tree, tui, trace, irqsoff, preemptoff, sharing;
	char *sort, *callers, *callees, *limit, *min_percent;
	struct timed_arguments timed;
};

static bool wants_timed(const struct report_arguments *given)
{
	return given->timed.latency || given->timed.graph || given->timed.depth ||
	       given->timed.min_time;
}

static bool wants_stretches(const struct report_arguments *given)
{
	return given->irqsoff || given->preemptoff;
}

static bool check_views(const struct report_arguments *given, GError **error)
{
	if (given->irqsoff && given->preemptoff)
		return fail(error, "--irqsoff does not go with --preemptoff\nChoose one of them.");
	if (given->tui && (given->csv || given->boot))
		return fail(error, "--tui does not go with --csv or --boot\nLeave out --tui.");
	if ((given->trace || wants_stretches(given)) && (given->csv || given->tui))
		return fail(error, "--trace, --irqsoff and --preemptoff do not go with --csv or "
				   "--tui\nUse --json.");
	if (wants_timed(given) &&
	    (given->csv || given->tui || given->trace || wants_stretches(given) || given->callees ||
	     given->boot || given->flat || given->tree || given->sort || given->callers))
		return fail(error, "--latency and --graph go with no other view\nFor a program, "
				   "use --json.");
	if (given->sharing && (given->csv || given->tui || given->trace || wants_timed(given) ||
			       wants_stretches(given)))
		return fail(error, "--sharing does not go with --csv, --tui or a view of another "
				   "event\nFor a program, use --json.");
	if (given->csv && given->json)
		return fail(error, "--csv does not go with --json\nChoose one of them.");
	if (given->csv && (given->tree || given->callers || given->callees))
		return fail(error,
			    "--csv writes a table, and --tree, --callers and --callees make trees\n"
			    "Use --json for those.");
	if (given->csv && given->boot && (given->flat || given->sort))
		return fail(error,
			    "--csv writes one table\nChoose either --boot, or --flat or --sort.");
	return true;
}

static bool choose_options(const struct report_arguments *given, struct grouping_list *list,
			   struct report_options *options, struct view *view, GError **error)
{
	bool chosen = given->flat || given->tree || given->sort || given->callers ||
		      given->callees || given->boot || given->csv || given->trace ||
		      given->sharing || wants_stretches(given);
	const char *sort = given->sort ?: "function";
	/* A table that was asked for is whole; the default view leaves room for the tree. */
	uint64_t limit = given->sharing ? DEFAULT_SHARED_LINES :
			 (chosen && !wants_stretches(given)) || wants_timed(given) ? 0 :
										     DEFAULT_LIMIT;

	*options = (struct report_options){
		.callers = given->callers,
		.callees = given->callees,
		.flat = given->flat || given->sort || !chosen,
		.tree = given->tree || (!chosen && !given->json),
		.boot = given->boot,
		.min_percent = DEFAULT_MIN_PERCENT,
	};
	if (!check_views(given, error) ||
	    !cli_parse_number("--limit", given->limit, 0, UINT_MAX, &limit, error) ||
	    !cli_parse_percent("--min-percent", given->min_percent, 0, 100, &options->min_percent,
			       error))
		return false;
	options->limit = (unsigned)limit;
	if (given->tui ? !grouping_find(sort, &options->grouping, error) :
			 !grouping_find_list(sort, list, &options->grouping, error))
		return false;
	view->options.grouping = options->grouping;
	return true;
}

static struct graph *collect_graph(const struct view *view, const struct timed_arguments *given,
				   unsigned limit, GError **error)
{
	struct graph_limits limits = { .trees = limit };
	uint64_t depth = 0;

	if (given->latency)
		return fail_null(error,
				 "--latency does not go with --graph, --depth or --min-time\n"
				 "Choose one of the two views.");
	if (view->recordings->len > 1)
		return fail_null(error, "--graph shows the calls of one recording\nName one.");
	if (!cli_parse_number("--depth", given->depth, 1, UINT16_MAX, &depth, error))
		return NULL;
	if (given->min_time && !duration_parse(given->min_time, &limits.least_ns))
		return fail_null(error,
				 "--min-time '%s' is not a time\nWrite it as 500ns, 10us or 2ms.",
				 given->min_time);
	limits.depth = (unsigned)depth;
	return graph_collect(view->recordings->pdata[0], &view->options.selection, limits, error);
}

static struct durations *collect_durations(const struct view *view, GError **error)
{
	OWNED(durations) durations = durations_new(false);

	for (guint i = 0; i < view->recordings->len; i++)
		if (!durations_add(durations, view->recordings->pdata[i], &view->options.selection,
				   error))
			return NULL;
	return g_steal_pointer(&durations);
}

static void timed_text(GString *out, const struct profile *profile,
		       const struct report_options *options)
{
	report_header(out, profile);
	report_notes(out, profile);
	g_string_append_c(out, '\n');
	if (options->graph)
		return graph_text(out, options->graph);
	latency_table(out, options->durations, options->limit);
	latency_details(out, options->durations, options->limit);
}

/* Appends the graph if that or one of its limits is given, and else the durations. */
static bool append_timed(GString *out, struct view *view, const struct timed_arguments *given,
			 unsigned limit, bool json, GError **error)
{
	bool is_graph = given->graph || given->depth || given->min_time;
	OWNED(graph) graph = is_graph ? collect_graph(view, given, limit, error) : NULL;
	OWNED(durations) durations = is_graph ? NULL : collect_durations(view, error);
	const struct report_options options = { .durations = durations,
						.graph = graph,
						.limit = limit };
	const char **event = &view->options.selection.event, *chosen = *event;
	const struct recording *first = view->recordings->pdata[0];
	const char *of_graph = durations_event(first, TRAIT_DURATIONS | TRAIT_GRAPH);
	OWNED(profile) profile = NULL;

	if (!graph && !durations)
		return false;
	*event = is_graph || (chosen && g_strcmp0(chosen, of_graph) == 0) ?
			 of_graph :
			 durations_event(first, TRAIT_DURATIONS);
	profile = view_profile(view, error);
	*event = chosen;
	if (profile)
		(json ? report_json : timed_text)(out, profile, &options);
	return profile;
}

static bool append_event(GString *out, struct view *view, const struct report_options *options,
			 const struct report_arguments *given, GError **error)
{
	OWNED(profile) profile = view_profile(view, error);
	struct report_options own = *options;
	OWNED(paths) paths = NULL;
	const char *unsupported;

	if (!profile ||
	    (options->callers && !profile_check_function(profile, options->callers, error)) ||
	    (options->callees && !profile_check_function(profile, options->callees, error)))
		return false;
	/* Calls nest, so shares of their summed time would say little. */
	if ((profile->traits & TRAIT_DURATIONS) && options->flat && !given->flat && !given->sort)
		return append_timed(
			out, view,
			&(struct timed_arguments){ .graph = !!(profile->traits & TRAIT_GRAPH) },
			options->limit, given->json, error);
	if (given->csv)
		view_say_header(profile);
	if (options->boot && (unsupported = boot_unsupported_reason(profile))) {
		cli_say("%s", unsupported);
		g_ptr_array_add(profile->warnings, g_strdup(unsupported));
	}
	if (given->irqsoff && (profile->event->exact || profile->facts->lacks_guest_state))
		return fail(error,
			    "--irqsoff needs samples by time or counter, with "
			    "stacks\nChoose such an event with --event, or record with -e cycles.");
	if (given->preemptoff &&
	    (!(profile->traits & TRAIT_TIMER) || !profile->facts->sees_preemption))
		return fail(
			error,
			"--preemptoff needs samples by the timer, of a kernel with "
			"CONFIG_PREEMPTION\nRecord with -e timer, and choose that with --event.");
	if (wants_stretches(given) ||
	    ((profile->traits & TRAIT_WAITS) && options->flat && !options->grouping)) {
		own.paths = paths = paths_collect(view->recordings, &view->options,
						  given->irqsoff    ? PATHS_IRQS_OFF :
						  given->preemptoff ? PATHS_PREEMPT_OFF :
								      PATHS_ASLEEP,
						  error);
		if (!paths)
			return false;
		/* Every sleep has the same leaf. */
		own.flat &= wants_stretches(given) || given->flat;
	}
	own.tree &= given->tree || !(profile->traits & TRAIT_CALLS);
	(given->json ? report_json : given->csv ? report_csv : report_text)(out, profile, &own);
	return true;
}

static bool append_trace(GString *out, struct view *view, const struct report_options *options,
			 const struct report_arguments *given, GError **error)
{
	struct selection *selection = &view->options.selection;
	const char *chosen = selection->event;
	struct report_options own = *options;
	OWNED(trace) trace = NULL;
	bool appended;

	if (view->recordings->len > 1)
		return fail(error, "--trace lists the hits of one recording\nName one.");
	own.trace = trace =
		trace_collect(view->recordings->pdata[0], selection, options->limit, error);
	if (!trace)
		return false;
	selection->event = trace_event(trace);
	appended = append_event(out, view, &own, given, error);
	selection->event = chosen;
	return appended;
}

static bool append_sharing(GString *out, struct view *view, const struct report_options *options,
			   const struct report_arguments *given, GError **error)
{
	struct selection *selection = &view->options.selection;
	OWNED(sharing_summary) sharing = sharing_collect(view->recordings, selection, error);
	const char *chosen = selection->event;
	struct report_options own = *options;
	bool appended;

	own.sharing = sharing;
	selection->event = sharing_event(view->recordings->pdata[0]);
	appended = sharing && append_event(out, view, &own, given, error);
	selection->event = chosen;
	return appended;
}

/* Text shows each event in turn. JSON and CSV are about one event. */
static bool append_events(GString *out, struct view *view, const struct report_options *options,
			  const struct report_arguments *given, GError **error)
{
	const struct recording *first = view->recordings->pdata[0];
	struct selection *selection = &view->options.selection;
	bool appended = true;

	if (wants_timed(given))
		return append_timed(out, view, &given->timed, options->limit, given->json, error);
	if (given->sharing)
		return append_sharing(out, view, options, given, error);
	if (given->trace)
		return append_trace(out, view, options, given, error);
	if (given->json || given->csv || wants_stretches(given) || selection->event)
		return append_event(out, view, options, given, error);
	for (unsigned i = 0; appended && i < first->facts->event_count; i++) {
		/* Recordings that asked for different events can still have used the same one. */
		selection->event = i ? recording_event(first, i)->requested : NULL;
		g_string_append(out, i ? "\n" : "");
		appended = append_event(out, view, options, given, error);
	}
	selection->event = NULL;
	return appended;
}

static bool browse(struct view *view, const struct report_arguments *given, GError **error)
{
	struct picture_settings settings = { .span = DIGEST_ALL,
					     .grouping = view->options.grouping,
					     .user = true };
	OWNED(picture) picture = NULL;

	if (given->json || given->flat || given->tree || given->callers || given->callees ||
	    given->limit)
		return fail(error, "--tui does not go with --json, --flat, --tree, --callers, "
				   "--callees or --limit\n"
				   "The browser has keys for those views; '?' lists them.");
	if (view->recordings->len > 1)
		return fail(
			error,
			"--tui browses one recording\nName one, or leave out --tui to sum them.");
	if (!terminal_has_screen())
		return fail(error,
			    "--tui needs a terminal\nLeave it out for a report in plain text.");
	picture = picture_new(view->recordings->pdata[0], &view->options, &settings, error);
	return picture && browser_run(picture, NULL, error);
}

static bool run(struct cli_call *call, GError **error)
{
	struct report_arguments given = { 0 };
	OWNED_OPTIONS entries[] = {
		OPTION_FLAG("json", 0, &given.json, "Write JSON"),
		OPTION_FLAG("csv", 0, &given.csv, "Write one table as CSV"),
		OPTION_FLAG("boot", 0, &given.boot, "The initcalls of a boot, by time"),
		OPTION_FLAG("irqsoff", 0, &given.irqsoff, "The paths that run with interrupts off"),
		OPTION_FLAG("preemptoff", 0, &given.preemptoff,
			    "The longest stretches with preemption off"),
		OPTION_FLAG("sharing", 0, &given.sharing, "The cache lines that cores fight over"),
		OPTION_FLAG("trace", 0, &given.trace, "The hits of probes, in order of time"),
		OPTION_FLAG("latency", 0, &given.timed.latency, "How long the timed calls took"),
		OPTION_FLAG("graph", 0, &given.timed.graph, "The timed trees of calls"),
		OPTION_TEXT("depth", 0, &given.timed.depth, "N", "At most N levels of the graph"),
		OPTION_TEXT("min-time", 0, &given.timed.min_time, "TIME",
			    "Only the graph's calls of at least TIME, such as 10us"),
		OPTION_FLAG("tui", 0, &given.tui, "Browse the recording in the terminal"),
		OPTION_FLAG("flat", 0, &given.flat, "The table of functions alone"),
		OPTION_FLAG("tree", 0, &given.tree, "The call tree alone"),
		OPTION_TEXT(
			"sort", 's', &given.sort, "KEY",
			"A table by function, module, task, comm, vcpu, line, context, phase, "
			"address, type, member, fields or field:NAME; join several with commas"),
		OPTION_TEXT("callers", 0, &given.callers, "FUNCTION",
			    "The paths that lead to FUNCTION"),
		OPTION_TEXT("callees", 0, &given.callees, "FUNCTION", "All that FUNCTION calls"),
		OPTION_HABIT("no-children", 0, &given.flat),
		OPTION_TEXT("limit", 'n', &given.limit, "N", "At most N rows; 0 for all"),
		OPTION_TEXT("min-percent", 0, &given.min_percent, "P",
			    "Leave out smaller branches of a tree (default 1)"),
		G_OPTION_ENTRY_NULL,
	};
	g_autoptr(GString) out = g_string_new(NULL);
	OWNED(view) view = view_new();
	struct report_options options;
	struct grouping_list list;

	if (!cli_parse(call, entries, view->entries, error) ||
	    !choose_options(&given, &list, &options, view, error) ||
	    !view_open(view, call->arguments, error))
		return false;
	view->options.selection.counts_steal = given.json;
	if (given.tui)
		return browse(view, &given, error);
	return append_events(out, view, &options, &given, error) && cli_write(out, NULL, error);
}

const struct cli_command cli_report = { "report", "[FILE...]",
					"Show the hot functions and call stacks of recordings",
					run };
