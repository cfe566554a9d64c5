#include "host/report/trace.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/sorted.h"
#include "base/text.h"
#include "host/report/report.h"

#define MAX_HITS (8U << 20)
#define MAX_INDENT 40

struct event_hits {
	uint64_t count, truncated;
};

struct trace {
	const struct recording *recording;
	uint32_t events;
	GArray *hits; /* of struct sample_row */
	struct event_hits by_event[FORMAT_MAX_EVENTS];
	uint64_t left_out; /* by the limit */
};

static bool is_truncated(const struct sample_row *hit)
{
	return hit->stop != UNWIND_NONE && !unwind_is_complete(hit->stop);
}

/* Counted calls have no stacks, and would repeat the hits of an event that has. */
static uint32_t default_events(const struct trace *trace)
{
	uint32_t with_stacks = 0, calls = 0;

	for (unsigned i = 0; i < FORMAT_MAX_EVENTS; i++) {
		unsigned traits = recording_event(trace->recording, i)->traits;

		if (traits & TRAIT_CALLS)
			calls = 1U << i;
		else if ((traits & TRAIT_HITS) && !(traits & (TRAIT_WAITS | TRAIT_DURATIONS)))
			with_stacks |= 1U << i;
	}
	return with_stacks ?: calls;
}

static void keep(void *context, const struct sample_row *sample)
{
	struct trace *trace = context;

	if (!(trace->events >> sample->event & 1))
		return;
	trace->by_event[sample->event].count++;
	trace->by_event[sample->event].truncated += is_truncated(sample);
	if (trace->hits->len <= MAX_HITS)
		g_array_append_vals(trace->hits, sample, 1);
}

static int compare_times(const void *left, const void *right)
{
	const struct sample_row *a = left, *b = right;

	return COMPARE(a->time_ns, b->time_ns);
}

struct trace *trace_collect(const struct recording *recording, const struct selection *selection,
			    unsigned limit, GError **error)
{
	OWNED(trace) trace = g_new0(struct trace, 1);
	unsigned event;

	trace->recording = recording;
	trace->hits = g_array_new(false, false, sizeof(struct sample_row));
	if (!selection_find_event(selection, recording, &event, error))
		return NULL;
	if (selection->event && !(recording_event(recording, event)->traits & TRAIT_HITS))
		return fail_null(error,
				 "--trace lists the hits of probes, and '%s' is not one\nFor its "
				 "samples in order of time, use 'export --format perf-script'.",
				 selection->event);
	trace->events = selection->event ? 1U << event : default_events(trace);
	if (!trace->events)
		return fail_null(
			error,
			"'%s' has no hits of probes\nRecord with -e probe:GLOB, or a tracepoint.",
			recording->path);
	if (!selection_read_from(selection, recording, SELECTION_ALL_EVENTS, 0, keep, trace, NULL,
				 error))
		return NULL;
	if (trace->hits->len > MAX_HITS)
		return fail_null(
			error,
			"there are more than %s hits\nChoose some with --time, --task or --event.",
			text_count(MAX_HITS).text);
	g_array_sort(trace->hits, compare_times);
	if (limit && limit < trace->hits->len) {
		trace->left_out = trace->hits->len - limit;
		g_array_set_size(trace->hits, limit);
	}
	return g_steal_pointer(&trace);
}

void trace_free(struct trace *trace)
{
	g_array_unref(trace->hits);
	g_free(trace);
}

static unsigned first_event(const struct trace *trace)
{
	for (unsigned i = 0; i < FORMAT_MAX_EVENTS; i++)
		if (trace->by_event[i].count)
			return i;
	return (unsigned)__builtin_ctz(trace->events);
}

const char *trace_event(const struct trace *trace)
{
	return recording_event(trace->recording, first_event(trace))->requested;
}

static unsigned kernel_depth(const struct recording *recording, uint32_t frame)
{
	unsigned depth = 0;

	for (; frame && !(recording_frame(recording, frame)->flags & FRAME_USER); depth++)
		frame = recording_frame(recording, frame)->caller;
	return depth;
}

/* A tracepoint's stack ends in the function that has it. */
static uint32_t caller_of(const struct recording *recording, const struct sample_row *hit)
{
	if (hit->fields && !(recording_event(recording, hit->event)->traits & TRAIT_ENTRIES) &&
	    (recording_frame(recording, hit->stack)->flags & FRAME_RETURN))
		return hit->stack;
	return recording_frame(recording, hit->stack)->caller;
}

static void append_hit(GString *out, const struct trace *trace, const struct sample_row *hit,
		       unsigned indent)
{
	const struct recording *recording = trace->recording;
	const struct task *task = recording_task(recording, hit->task);
	const char *event = recording_event(trace->recording, hit->event)->used;
	bool is_call = recording_event(recording, hit->event)->traits & TRAIT_ENTRIES;
	g_autofree char *comm = text_escape(task ? task->name : "?");
	struct cursor fields = recording_fields(recording, hit);
	struct value value;

	if (value_find(fields.bytes, VALUE_TRACEPOINT, &value) && value_next(&fields, &value))
		event = value.text;
	text_append_escaped(out, "%12.6f %4u %16s/%-6u %*s%s(",
			    (double)recording_time(recording, hit->time_ns) / (double)NS_PER_S,
			    hit->vcpu, comm, task ? task->tid : 0, (int)MIN(indent, MAX_INDENT) * 2,
			    "", is_call ? recording_frame_name(recording, hit->stack) : event);
	/* The registers come last, and say nothing new after the named arguments. */
	for (guint i = 0; value_next(&fields, &value) && !(i && strcmp(value.name, "rdi") == 0);
	     i++) {
		text_append_escaped(out, "%s%s=", i ? ", " : "", value.name);
		value_format(out, &value);
	}
	text_append_escaped(out, ") ← %s\n",
			    recording_frame_name(recording, caller_of(recording, hit)));
}

void trace_other_events(GString *out, const struct trace *trace)
{
	for (unsigned i = first_event(trace) + 1; i < FORMAT_MAX_EVENTS; i++) {
		const struct event_hits *hits = &trace->by_event[i];
		const struct event_facts *event = recording_event(trace->recording, i);

		if (!hits->count)
			continue;
		text_append_escaped(out, "And %s sample%s of %s", text_count(hits->count).text,
				    text_plural(hits->count), event->used);
		if (event->period > 1)
			g_string_append_printf(out, " every %s", text_count(event->period).text);
		if (hits->truncated)
			g_string_append_printf(out, " · %s with a truncated stack",
					       text_count(hits->truncated).text);
		g_string_append_c(out, '\n');
	}
}

void trace_text(GString *out, const struct trace *trace)
{
	const struct sample_row *hits = (const struct sample_row *)trace->hits->data;
	unsigned least = UINT_MAX;

	for (guint i = 0; i < trace->hits->len; i++)
		least = MIN(least, kernel_depth(trace->recording, hits[i].stack));
	g_string_append(out, "     seconds vCPU             task/tid    function ← caller\n");
	for (guint i = 0; i < trace->hits->len; i++)
		append_hit(out, trace, &hits[i],
			   kernel_depth(trace->recording, hits[i].stack) - least);
	report_more(out, 42, trace->left_out);
}

void trace_json(json_object *list, const struct trace *trace)
{
	const struct recording *recording = trace->recording;

	for (guint i = 0; i < trace->hits->len; i++) {
		const struct sample_row *hit = &g_array_index(trace->hits, struct sample_row, i);
		const struct task *task = recording_task(recording, hit->task);
		uint32_t caller = recording_frame(recording, hit->stack)->caller;
		json_object *row = json_append_object(list);

		report_add_fields(row, recording, hit);
		json_set_number(row, "time_ns", recording_time(recording, hit->time_ns));
		json_set_number(row, "vcpu", hit->vcpu);
		json_set_string(row, "event", recording_event(trace->recording, hit->event)->used);
		json_set_escaped(row, "function", recording_frame_name(recording, hit->stack));
		json_set_escaped(row, "caller", recording_frame_name(recording, caller));
		json_set_number(row, "depth", kernel_depth(recording, hit->stack));
		if (is_truncated(hit))
			json_object_object_add(row, "truncated", json_object_new_boolean(true));
		if (task) {
			json_set_string(row, "comm", task->name);
			json_set_number(row, "pid", task->pid);
			json_set_number(row, "tid", task->tid);
		}
	}
}
