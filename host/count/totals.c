#include "host/count/totals.h"

#include "base/error.h"
#include "host/count/counters.h"
#include "host/count/document.h"
#include "host/count/vcpu_stats.h"
#include "host/event/names.h"

static const char *default_events[] = { "cycles", "instructions", "branches", "branch-misses",
					NULL };

/* Whether it is a software clock for both modes, such as cpu-clock. */
static bool is_clock(const char *text)
{
	struct event_name name;

	return event_name_parse(text, &name, NULL) && name.class->need == NEED_COUNTERS &&
	       !name.class->hardware && name.user && name.kernel;
}

static void list_counted(const struct totals_options *options, struct run_options *run)
{
	g_autoptr(GStrvBuilder) names = g_strv_builder_new();
	bool only_clocks = !*run->events && !options->topdown;

	for (char **name = options->perf_events; *name; name++) {
		g_strv_builder_add(names, *name);
		only_clocks &= is_clock(*name);
	}
	for (unsigned i = 0; options->topdown && i < TOPDOWN_MODEL_EVENTS; i++)
		if (!g_strv_contains((const char *const *)run->events, topdown_model_events[i]))
			g_strv_builder_add(names, topdown_model_events[i]);
	/* The emulator's clocks come from the model, which runs only if it has an event to count.
	 */
	if (only_clocks)
		g_strv_builder_add(names, "cycles");
	run->counted = g_strv_builder_end(names);
}

static bool is_planned(const struct run *run, const char *name)
{
	for (unsigned i = 0; i < run->plan.count; i++)
		if (strcmp(run->plan.events[i].requested, name) == 0)
			return true;
	return false;
}

static void take_topdown_from_model(struct counts *counts)
{
	counts->topdown =
		(struct topdown){ .method = TOPDOWN_MODEL, .count = TOPDOWN_MODEL_EVENTS };
	for (unsigned i = 0; i < TOPDOWN_MODEL_EVENTS; i++) {
		counts->topdown.events[i].slots = 1;
		for (guint row = 0; row < counts->rows->len; row++)
			if (strcmp(((struct count_row *)counts->rows->pdata[row])->name,
				   topdown_model_events[i]) == 0)
				counts->topdown_rows[i] = counts->rows->pdata[row];
	}
}

void totals_take_events(struct totals_options *options, struct run_options *run)
{
	g_autoptr(GStrvBuilder) perf = g_strv_builder_new();
	g_autoptr(GStrvBuilder) exact = g_strv_builder_new();
	struct event_name name;

	for (char **event = run->events; *event; event++)
		g_strv_builder_add(
			event_name_parse(*event, &name, NULL) &&
					(name.class->exact || name.class->need == NEED_MODEL) ?
				exact :
				perf,
			*event);
	options->by_default = !*run->events && !options->topdown;
	if (options->by_default)
		g_strv_builder_addv(perf, default_events);
	options->perf_events = g_strv_builder_end(perf);
	g_strfreev(run->events);
	run->events = g_strv_builder_end(exact);
	list_counted(options, run);
	run->launch.agent &= *run->events != NULL;
}

struct totals *totals_open(const struct totals_options *options, struct run *run, GError **error)
{
	OWNED(totals) totals = g_new0(struct totals, 1);

	totals->options = options;
	totals->run = run;
	totals->counts = counts_new(run->guest->accel, run->vcpus.count);
	totals->counts->clock = machine_clock_name(run->guest->clock);
	totals->stats = vcpu_stats_new(totals->counts, &run->vcpus, &run->clock,
				       run->guest->missing[NEED_EXIT_COUNTS], options->by_default);
	totals->counters =
		counters_new(totals->counts, &run->vcpus, run->guest->missing[NEED_COUNTERS]);
	/* In simulated time, perf's clocks would measure the emulator. */
	for (char **name = options->perf_events; *name; name++)
		if (run->clock.simulated_ns && is_clock(*name))
			vcpu_stats_add_clock(totals->stats, *name);
		else if (!is_planned(run, *name) &&
			 !counters_add(totals->counters, *name,
				       !options->by_default || run->options->strict, error))
			return NULL;
	if (options->topdown && !is_planned(run, *topdown_model_events) &&
	    !counters_add_topdown(totals->counters, error)) {
		g_prefix_error(error, "cannot count for --topdown: ");
		return NULL;
	}
	if (!counters_pin(totals->counters, run->guest->may_be_pinned, error))
		return NULL;
	if (run->writer && !exact_open(&totals->exact, totals->counts,
				       recording_file_handle(run->options->recording), error))
		return NULL;
	if (options->topdown && !totals->counts->topdown.method)
		take_topdown_from_model(totals->counts);
	return g_steal_pointer(&totals);
}

void totals_free(struct totals *totals)
{
	g_clear_pointer(&totals->exact.recording, recording_free);
	counters_free(totals->counters);
	vcpu_stats_free(totals->stats);
	counts_free(totals->counts);
	g_clear_error(&totals->error);
	g_free(totals);
}

static void collect_from_host(struct totals *totals)
{
	counters_collect(totals->counters);
	vcpu_stats_collect_times(totals->stats, totals->is_open);
	vcpu_stats_collect_exits(totals->stats, totals->is_open);
}

static void collect_exact(struct totals *totals)
{
	if (!totals->exact.recording || totals->error)
		return;
	run_flush(totals->run);
	exact_collect(&totals->exact, &totals->error);
}

/* Takes @document over. */
static void give(struct totals *totals, json_object *document)
{
	if (!totals->error)
		totals->options->take(totals->options->context, document, &totals->error);
	json_object_put(document);
}

static void on_change(void *context, bool open)
{
	struct totals *totals = context;

	if (!open)
		counters_enable(totals->counters, false);
	collect_from_host(totals);
	if (open)
		counters_enable(totals->counters, true);
	totals->is_open = open;
}

static void on_reset(void *context)
{
	struct totals *totals = context;

	collect_exact(totals);
	collect_from_host(totals);
	for (enum span span = 0; span < SPAN_COUNT; span++)
		counts_clear(totals->counts, span);
}

static bool on_tick(void *context, bool ends_interval)
{
	struct totals *totals = context;

	/* A thread's times cannot be read once it has ended, so they are read often. */
	vcpu_stats_collect_times(totals->stats, totals->is_open);
	if (ends_interval && totals->counts->elapsed_ns[SPAN_INTERVAL]) {
		collect_from_host(totals);
		collect_exact(totals);
		give(totals, document_make(totals->counts, SPAN_INTERVAL));
		counts_clear(totals->counts, SPAN_INTERVAL);
	}
	return !totals->error;
}

static void give_total(struct totals *totals, const struct session_result *result)
{
	const GPtrArray *notes = totals->run->notes, *more = totals->counts->notes;
	json_object *document;

	collect_exact(totals);
	if (totals->exact.recording)
		exact_finish(&totals->exact);
	if (totals->options->interval_ns)
		give(totals, document_make(totals->counts, SPAN_INTERVAL));
	document = document_make(totals->counts, SPAN_TOTAL);
	json_set_string(document, "end", session_end_name(result->end));
	for (guint i = 0; i < more->len; i++)
		g_ptr_array_add(totals->run->notes, g_strdup(more->pdata[i]));
	json_set_strings(document, "notes", (char **)notes->pdata, notes->len);
	give(totals, document);
}

bool totals_execute(struct totals *totals, const struct session_display *display,
		    struct session_result *result, GError **error)
{
	const struct window_observer observer = { on_change, on_reset, on_tick,
						  totals->options->interval_ns, totals };

	if (!run_execute(totals->run, display, &observer, result, error))
		return false;
	if (totals->counts->elapsed_ns[SPAN_TOTAL] && result->end != SESSION_FAILED &&
	    !result->exec_errno)
		give_total(totals, result);
	return !totals->error || fail(error, "%s", totals->error->message);
}

bool totals_check(const struct totals *totals, GError **error)
{
	const struct counts *counts = totals->counts;
	uint64_t value;

	if (!counts->elapsed_ns[SPAN_TOTAL])
		return fail(error, "nothing was counted: %s",
			    totals->run->options->stopped ? "'tprof-vm control start' never came" :
							    "the run ended before counting began");
	for (guint i = 0; i < counts->rows->len; i++) {
		const struct count_row *row = counts->rows->pdata[i];

		if (row->required &&
		    !counts_estimate(counts, row, SPAN_TOTAL, COUNTS_ALL_VCPUS, &value))
			return fail(error, "cannot count '%s': " DOCUMENT_NEVER_SCHEDULED,
				    row->name);
	}
	return true;
}
