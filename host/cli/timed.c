#include "host/cli/timed.h"

#include "base/error.h"
#include "host/report/graph.h"
#include "host/report/latency.h"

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

static void append_text(GString *out, const struct profile *profile,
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

bool timed_append(GString *out, struct view *view, const struct timed_arguments *given,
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
		(json ? report_json : append_text)(out, profile, &options);
	return profile;
}
